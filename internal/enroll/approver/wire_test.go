package approver

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"nodemoat/internal/controller"
	"nodemoat/internal/testcluster/testchart"
)

// wire lies between an approver and the API server.
type wire struct {
	// writesLeft, once it is set, counts down to the moment at which the approver is as good as dead.
	writesLeft atomic.Pointer[atomic.Int32]
	// cut counts the writes that came after that.
	cut atomic.Int32
	// missed counts the reads of a CSR that is gone.
	missed atomic.Int32
	// frozen, while it is locked, holds back the watches of the resource that is named.
	frozen   sync.RWMutex
	freezing string
	// beforeWrite may be nil.
	beforeWrite func()

	mu     sync.Mutex
	writes []string
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type heldBody struct {
	io.ReadCloser
	frozen *sync.RWMutex
}

func (b heldBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.frozen.RLock()
	defer b.frozen.RUnlock()
	return n, err
}

func (x *wire) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		resource := func(name string) bool { return strings.Contains(r.URL.Path, "/"+name) }
		if r.Method != http.MethodGet && !slices.ContainsFunc([]string{"leases", "subjectaccessreviews"}, resource) {
			if left := x.writesLeft.Load(); left != nil && left.Add(-1) < 0 {
				x.cut.Add(1)
				return nil, errors.New("the wire is cut")
			}
			if x.beforeWrite != nil {
				x.beforeWrite()
			}
			x.mu.Lock()
			x.writes = append(x.writes, r.Method+" "+r.URL.Path)
			x.mu.Unlock()
		}
		response, err := next.RoundTrip(r)
		if err == nil && response.StatusCode == http.StatusNotFound && resource("certificatesigningrequests") {
			x.missed.Add(1)
		}
		if err == nil && x.freezing != "" && resource(x.freezing) && r.URL.Query().Has("watch") {
			response.Body = heldBody{response.Body, &x.frozen}
		}
		return response, err
	})
}

func (x *wire) written() []string {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Clone(x.writes)
}

func (x *wire) cutAfter(writes int32) {
	left := new(atomic.Int32)
	left.Store(writes)
	x.writesLeft.Store(left)
}

// freeze lasts until thaw is called, or the test ends.
func (x *wire) freeze(t testing.TB) (thaw func()) {
	x.frozen.Lock()
	thaw = sync.OnceFunc(x.frozen.Unlock)
	t.Cleanup(thaw)
	return thaw
}

func (w world) startBehind(x *wire, options controller.Options) (stop func()) {
	options.Config = testchart.Token(w.t, w.Cluster, roleName)
	options.Config.WrapTransport = x.wrap
	return testchart.RunWith(w.t, options, Role(Options{Verifiers: scripted()}))
}
