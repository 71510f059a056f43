package verify

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"nodemoat/internal/rbac"
	"nodemoat/internal/snapshot"
)

const (
	requestTimeout = time.Minute
	// settleTime is how long a run waits, in all, for what was just applied to come into force.
	settleTime = 5 * time.Second
)

// cluster is a connection, and what was read through it before probing.
type cluster struct {
	host      string
	client    *rest.RESTClient
	discovery *discovery.DiscoveryClient
	// version is the one that the server behaves as, which it may emulate.
	version *version.Version

	snapshot  *snapshot.Snapshot
	index     *rbac.Index
	resources []*resource
	// nodes are a few of the cluster's.
	nodes []string
	// settleBy starts its clock when first called.
	settleBy func() time.Time
}

func connect(ctx context.Context, original *rest.Config) (*cluster, error) {
	config := rest.CopyConfig(original)
	config.QPS, config.Burst, config.RateLimiter = 100, 200, nil
	config.WarningHandlerWithContext = rest.NoWarnings{}
	config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	config.ContentType, config.AcceptContentTypes = "application/json", "application/json"
	if config.Timeout == 0 {
		config.Timeout = requestTimeout
	}
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("connecting to the cluster at %s: %w", config.Host, err)
	}
	c := &cluster{
		host: config.Host, client: client, discovery: discovery.NewDiscoveryClient(client),
		settleBy: sync.OnceValue(func() time.Time { return time.Now().Add(settleTime) }),
	}
	info, err := c.discovery.ServerVersionWithContext(ctx)
	if err != nil {
		return nil, c.failure("reading the version", err)
	}
	if c.version, err = snapshot.VersionOf(info); err != nil {
		return nil, c.failure("reading the version", err)
	}
	if c.version.LessThan(version.MajorMinor(1, 30)) {
		return nil, fmt.Errorf("the cluster at %s runs Kubernetes %s, and admission policies need 1.30 or later", c.host, c.version)
	}
	return c, nil
}

func (c *cluster) failure(action string, err error) error {
	if apierrors.IsUnauthorized(err) {
		return fmt.Errorf("the cluster at %s rejected the credentials: %w", c.host, err)
	}
	return fmt.Errorf("%s on the cluster at %s: %w", action, c.host, err)
}

// listedWhole are the resources that are read in full. A snapshot of the whole
// cluster would need the right to list Secrets.
func listedWhole() []schema.GroupResource {
	return []schema.GroupResource{
		{Group: "admissionregistration.k8s.io", Resource: "validatingadmissionpolicies"},
		{Group: "admissionregistration.k8s.io", Resource: "validatingadmissionpolicybindings"},
		{Group: "admissionregistration.k8s.io", Resource: "validatingwebhookconfigurations"},
		{Group: "apps", Resource: "daemonsets"},
		{Group: "rbac.authorization.k8s.io", Resource: "clusterrolebindings"},
		{Group: "rbac.authorization.k8s.io", Resource: "clusterroles"},
		{Group: "rbac.authorization.k8s.io", Resource: "rolebindings"},
		{Group: "rbac.authorization.k8s.io", Resource: "roles"},
	}
}

func (c *cluster) load(ctx context.Context) error {
	var pages bytes.Buffer
	for _, r := range listedWhole() {
		if err := c.listInto(ctx, &pages, r); err != nil {
			return c.failure("listing "+r.String(), err)
		}
	}
	var err error
	if c.snapshot, err = snapshot.Parse("the cluster", pages.Bytes()); err != nil {
		return err
	}
	c.snapshot.ServerVersion = c.version
	c.index = rbac.New(c.snapshot)
	if err := c.discover(ctx); err != nil {
		return c.failure("discovering resources", err)
	}
	nodes, err := c.read(ctx, caller{}, query{resource: c.resource("", "nodes"), limit: 2})
	if err != nil {
		return c.failure("listing nodes", err)
	}
	for _, node := range nodes {
		c.nodes = append(c.nodes, node.GetName())
	}
	return nil
}

func (c *cluster) listInto(ctx context.Context, pages *bytes.Buffer, r schema.GroupResource) error {
	for next := ""; ; {
		body, err := bodyOf(c.client.Get().AbsPath("/apis", r.Group, "v1", r.Resource).Param("limit", "500").Param("continue", next).Do(ctx))
		if err != nil {
			return err
		}
		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
		}
		if err := json.Unmarshal(body, &page); err != nil {
			return err
		}
		pages.Write(body)
		if next = page.Metadata.Continue; next == "" {
			return nil
		}
	}
}

// bodyOf gives the server's own status as the error, which Raw alone does not.
func bodyOf(result rest.Result) ([]byte, error) {
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}

// otherNode is a real node but this one, or else a made-up one.
func (c *cluster) otherNode(node string) string {
	for _, other := range c.nodes {
		if other != node {
			return other
		}
	}
	return madeUpName + "-other"
}
