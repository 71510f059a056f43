// Package gate knows where each connection comes from, and bounds what one caller
// can take. No limit is shared between strangers and an expected machine's address.
package gate

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// The most connections. Past one of these the oldest is closed, since refusing the
// newest would let idle ones keep everyone else out.
const (
	maxFromSource       = 256
	maxFromStrangers    = 1024
	maxOfCallerAtSource = 16
	maxOfCaller         = 64
)

// Gate is safe for concurrent use.
type Gate struct {
	proxies       Proxies
	proxyProtocol bool
	expected      func(netip.Addr) bool
	// sources pace handshakes and refusals, and callers the requests that are served.
	sources, callers *Buckets
	// slowLane keeps strangers from the processor. It only ever delays: their refusals,
	// and the handshakes of a source that has used up its strikes, as no machine that backs off does.
	slowLane, strikes *Buckets

	mu   sync.Mutex
	open map[group][]*conn
}

// group is connections that count together.
type group struct {
	caller, source string
	limit          int
}

// New takes the PROXY protocol from the proxies, or else their forwarding headers.
// It asks expected whether a machine is due to join from an address.
func New(proxies Proxies, proxyProtocol bool, expected func(netip.Addr) bool) *Gate {
	return &Gate{
		proxies: proxies, proxyProtocol: proxyProtocol, expected: expected,
		sources: NewBuckets(5*time.Millisecond, 400), callers: NewBuckets(100*time.Millisecond, 100),
		slowLane: NewBuckets(2500*time.Microsecond, 50), strikes: NewBuckets(time.Second, 5),
		open: map[group][]*conn{},
	}
}

type connKey struct{}

// ConnContext is for the http.Server that serves TLS over Listener.
func ConnContext(ctx context.Context, c net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, c.(*tls.Conn).NetConn())
}

func connOf(r *http.Request) *conn { return r.Context().Value(connKey{}).(*conn) }

// Origin is to be called first for each request. It heeds forwarding headers only
// if asked to, and only from a proxy that speaks no PROXY protocol: one that does
// passes on the caller's own headers.
func (g *Gate) Origin(r *http.Request, forwardable bool) Origin {
	c := connOf(r)
	c.requested.Store(true)
	origin := c.origin
	if origin.Proxy && forwardable && !g.proxyProtocol {
		return g.proxies.forwarded(origin.Address, r.Header)
	}
	return origin
}

// Admit counts a request and its connection against a caller who has been
// identified, and waits for its turn. A caller has 10 to spend each second.
func (g *Gate) Admit(r *http.Request, origin Origin, caller string, cost int) error {
	source, _ := g.source(origin.Address)
	if c := connOf(r); !c.origin.Proxy {
		g.regroup(c, group{caller, source, maxOfCallerAtSource}, group{caller: caller, limit: maxOfCaller})
	}
	return g.callers.wait(r.Context(), caller+" "+source, cost)
}

// Delay goes before each refusal.
func (g *Gate) Delay(r *http.Request, origin Origin) {
	source, expected := g.source(origin.Address)
	g.sources.delay(r.Context(), source)
	if !expected {
		g.strikes.Allow(source, time.Now())
		g.slowLane.delay(r.Context(), "")
	}
}

// source counts a /64 as one, since an IPv6 host can choose any address in it.
func (g *Gate) source(address netip.Addr) (name string, expected bool) {
	if expected = g.expected(address); expected || !address.Is6() {
		return address.String(), expected
	}
	return netip.PrefixFrom(address, 64).Masked().String(), false
}

// enter counts a new connection, and waits until its source may have a handshake.
func (g *Gate) enter(c *conn) error {
	source, expected := g.source(c.origin.Address)
	groups := []group{{source: source, limit: maxFromSource}}
	if !expected {
		groups = append(groups, group{limit: maxFromStrangers})
	}
	g.regroup(c, groups...)
	if err := g.sources.wait(c.alive, source, 1); err != nil {
		return err
	}
	if !expected && g.strikes.bucket(source).Tokens() < 1 {
		g.slowLane.delay(c.alive, "")
	}
	return nil
}

func (g *Gate) regroup(c *conn, groups ...group) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if slices.Equal(c.groups, groups) {
		return
	}
	g.leave(c)
	if c.alive.Err() != nil {
		return
	}
	c.groups = groups
	for _, in := range groups {
		if g.open[in] = append(g.open[in], c); len(g.open[in]) > in.limit {
			oldest := g.open[in][0]
			g.leave(oldest)
			go oldest.Close()
		}
	}
}

func (g *Gate) leave(c *conn) {
	for _, in := range c.groups {
		if g.open[in] = slices.DeleteFunc(g.open[in], func(other *conn) bool { return other == c }); len(g.open[in]) == 0 {
			delete(g.open, in)
		}
	}
	c.groups = nil
}
