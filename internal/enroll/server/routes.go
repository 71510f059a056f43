package server

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/pointer"
	"nodemoat/internal/enroll/server/gate"
	"nodemoat/internal/enroll/server/keyfile"
)

const apiTimeout = 15 * time.Second

// call is one request.
type call struct {
	*http.Request
	response http.ResponseWriter
	route    string
	origin   gate.Origin
	// token is empty unless it is well formed.
	token string
	// chain is not verified, but the caller holds key, which is that of the first.
	chain []*x509.Certificate
	key   v1alpha1.SHA256
}

// route gives a refusal unless it has answered.
type route struct {
	name string
	// cost is what a request takes from its caller's allowance.
	cost int
	// forwardable routes need no client certificate, so a proxy may end TLS for them.
	forwardable bool
	admit       func(*call, route) (*v1alpha1.NodeIdentity, *refusal)
	answer      func(*call, *v1alpha1.NodeIdentity) *refusal
}

// route is no ServeMux, which would answer some requests with a redirect or a 4xx.
func (s *server) route(method, path string) route {
	get := method == http.MethodGet || method == http.MethodHead
	node := nodeIn(path)
	switch {
	case get && strings.HasPrefix(path, enroll.ConfigPath):
		return route{"config", 2, true, s.expected, s.config}
	case get && (path == pointer.BinaryPath || strings.HasPrefix(path, pointer.BinaryPath+"/")):
		return route{"binary", 15, true, s.expected, s.program}
	case get && path == enroll.IdentityPath:
		return route{"identity", 1, false, s.expected, s.welcome}
	case method == http.MethodPost && path == enroll.EnrollPath:
		return route{"enroll", 1, false, s.expected, s.enroll}
	case method == http.MethodPost && path == enroll.TroublePath:
		return route{"trouble", 1, false, s.expected, s.trouble}
	case get && path == enroll.BundlePath(node):
		return route{"bundle", 3, false, s.enrolled, s.bundle}
	case method == http.MethodPut && path == enroll.ReportPath(node):
		return route{"report", 5, false, s.enrolled, s.report}
	}
	return route{name: "unknown", forwardable: true}
}

// nodeIn gives NAME of /v1/nodes/NAME/...
func nodeIn(path string) string {
	if parts := strings.Split(path, "/"); len(parts) > 3 {
		return parts[3]
	}
	return ""
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	route := s.route(r.Method, r.URL.Path)
	c := &call{Request: r, response: w, route: route.name, origin: s.gate.Origin(r, route.forwardable), chain: r.TLS.PeerCertificates}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); strings.EqualFold(scheme, "Bearer") && keyfile.WellFormed(token) {
		c.token = token
	}
	if len(c.chain) > 0 {
		// A key with no digest matches none.
		c.key, _ = enroll.KeyDigest(c.chain[0].PublicKey)
	}
	if refused := s.handle(c, route); refused != nil {
		s.requests.WithLabelValues(route.name, refused.reason).Inc()
		s.reject(c, refused)
		return
	}
	s.requests.WithLabelValues(route.name, "Served").Inc()
}

func (s *server) handle(c *call, route route) *refusal {
	if !s.ready.Load() {
		return refuse("NotReady", "the cluster has not been read yet")
	}
	if route.admit == nil {
		return refuse("UnknownPath", "there is no such route; Ignition's is GET %sPOOL", enroll.ConfigPath)
	}
	identity, refused := route.admit(c, route)
	if refused != nil {
		return refused
	}
	if refused = route.answer(c, identity); refused != nil && refused.node == "" {
		refused.about(identity)
	}
	return refused
}

// expected admits a machine that may enrol, or has with the key that it shows.
func (s *server) expected(c *call, route route) (*v1alpha1.NodeIdentity, *refusal) {
	shown, err := s.showing(c)
	if err != nil {
		return nil, failure(err)
	}
	identity, refused := shown.identify(s.sharedTokens(), s.now())
	if refused != nil {
		// A machine keeps the token of its first boot, and may need to attest again long after that has ended.
		holders, err := s.identities(c.Context(), keyIndex, string(c.key))
		if err != nil || len(holders) != 1 {
			return nil, refused
		}
		identity = &holders[0]
	}
	standing, err := enroll.ReadStanding(c.Context(), s.cached, identity.Name)
	if err != nil {
		return nil, failure(err)
	}
	standing.Identity = identity
	key := c.key
	if route.name == "trouble" && enroll.Holds(identity, key) {
		key = identity.Status.Enrollment.KeySHA256
	}
	if vacancy := standing.Vacancy(key); !vacancy.Open {
		return nil, refuse(vacancy.Reason, "%s", vacancy.Message).about(identity)
	}
	return identity, s.pace(c, route, "machine", identity)
}

func (s *server) showing(c *call) (shown showing, err error) {
	shown.origin = c.origin
	if c.token != "" {
		// The index compares digests, whose timing says nothing of a token.
		shown.token = enroll.Digest([]byte(c.token))
		if shown.byToken, err = s.identities(c.Context(), tokenIndex, string(shown.token)); err != nil {
			return shown, err
		}
	}
	shown.byAddress, err = s.identities(c.Context(), addressIndex, c.origin.Address.String())
	return shown, err
}

func (s *server) pace(c *call, route route, kind string, identity *v1alpha1.NodeIdentity) *refusal {
	if s.gate.Admit(c.Request, c.origin, kind+"/"+identity.Name, route.cost) != nil {
		return refuse("TooManyRequests", "it asks far more often than a joining machine does; find what else uses its address or credentials").about(identity)
	}
	return nil
}

// withTimeout is for requests to the API server.
func (c *call) withTimeout() (context.Context, context.CancelFunc) {
	return context.WithTimeout(c.Context(), apiTimeout)
}

func decode[T any](c *call) (body T, refused *refusal) {
	data, err := io.ReadAll(io.LimitReader(c.Body, enroll.MaxRequestBytes+1))
	switch {
	case err != nil:
		return body, badRequest("its request was cut short")
	case len(data) > enroll.MaxRequestBytes:
		return body, badRequest("its request is larger than 64 KiB")
	case json.Unmarshal(data, &body) != nil:
		return body, badRequest("its request is not the JSON that this route takes")
	}
	return body, nil
}

func badRequest(what string) *refusal {
	return refuse("BadRequest", "%s; check that the machine runs nodemoat join, of the join server's version", what)
}

func reply[T any](c *call, body T) *refusal {
	data, err := json.Marshal(body)
	if err != nil {
		return failure(err)
	}
	c.send("application/json", data)
	return nil
}

func (c *call) send(mediaType string, body []byte) {
	c.response.Header().Set("Content-Type", mediaType)
	c.response.Header().Set("Content-Length", strconv.Itoa(len(body)))
	// A caller who has gone will ask again.
	_, _ = c.response.Write(body)
}
