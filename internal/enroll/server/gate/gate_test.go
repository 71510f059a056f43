package gate

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"
)

func TestParseProxies(t *testing.T) {
	got, err := ParseProxies([]string{" 192.0.2.7", "198.51.100.9/24", "::ffff:203.0.113.0/120", "::ffff:203.0.114.1", "2001:DB8::1"})
	if want := "[192.0.2.7/32 198.51.100.0/24 203.0.113.0/24 203.0.114.1/32 2001:db8::1/128]"; err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v; want %s", got, err, want)
	}
	for _, text := range []string{"", "proxy.example", "192.0.2.0/33", "0.0.0.0/0", "::/0", "::ffff:0.0.0.0/96"} {
		if _, err := ParseProxies([]string{text}); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func FuzzForwarded(f *testing.F) {
	for _, seed := range []string{"", "198.51.100.1", "192.0.2.1, [::1]:80", "fe80::1%eth0,,unknown"} {
		f.Add(seed)
	}
	proxies, proxy := Proxies{netip.MustParsePrefix("192.0.2.0/24")}, netip.MustParseAddr("192.0.2.1")
	f.Fuzz(func(t *testing.T, own string) {
		if got := proxies.forwarded(proxy, http.Header{"X-Forwarded-For": {own + ", 203.0.113.5", "192.0.2.2"}}); got != (Origin{Address: netip.MustParseAddr("203.0.113.5")}) {
			t.Errorf("the caller's own text made it %+v", got)
		}
		if got := proxies.forwarded(proxy, http.Header{"X-Forwarded-For": {own}}); !got.Address.IsValid() || got.Proxy != proxies.contain(got.Address) {
			t.Errorf("got %+v", got)
		}
	})
}

type idle struct{ net.Conn }

func (idle) Close() error { return nil }

// newGate expects a machine at each address that ends in 7, and paces no handshake.
func newGate() *Gate {
	g := New(nil, false, func(a netip.Addr) bool { return a.As16()[15] == 7 })
	g.sources = NewBuckets(0, 1)
	return g
}

func (g *Gate) dial(t *testing.T, format string, args ...any) *conn {
	c := &conn{Conn: idle{}, gate: g, origin: Origin{Address: netip.MustParseAddr(fmt.Sprintf(format, args...))}}
	c.alive, c.end = context.WithCancel(t.Context())
	if err := c.enter(); err != nil {
		t.Fatal(err)
	}
	return c
}

func (g *Gate) admit(t *testing.T, c *conn, caller string) *conn {
	r := new(http.Request).WithContext(context.WithValue(t.Context(), connKey{}, c))
	if err := g.Admit(r, c.origin, caller, 0); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestTheOldestConnectionMakesRoom(t *testing.T) {
	for name, c := range map[string]struct {
		limit int
		dial  func(g *Gate, i int) *conn
	}{
		"one address":   {maxFromSource, func(g *Gate, _ int) *conn { return g.dial(t, "192.0.2.1") }},
		"one /64":       {maxFromSource, func(g *Gate, i int) *conn { return g.dial(t, "2001:db8::%x:1", i) }},
		"many networks": {maxFromStrangers, func(g *Gate, i int) *conn { return g.dial(t, "2001:db8:0:%x::1", i) }},
		"one caller":    {maxOfCallerAtSource, func(g *Gate, _ int) *conn { return g.admit(t, g.dial(t, "192.0.2.1"), "b") }},
		"one roaming":   {maxOfCaller, func(g *Gate, i int) *conn { return g.admit(t, g.dial(t, "192.0.%d.1", i), "b") }},
	} {
		g := newGate()
		// An expected machine in the strangers' /64, and one that has shown a token from their address.
		spared := []*conn{g.dial(t, "2001:db8::7"), g.admit(t, g.dial(t, "192.0.2.1"), "a")}
		oldest := c.dial(g, 0)
		for i := range c.limit {
			if oldest.groups == nil {
				t.Fatalf("%s: only %d connections fit", name, i)
			}
			spared = append(spared, c.dial(g, i+1))
		}
		if oldest.groups != nil {
			t.Fatalf("%s: more than %d connections fit", name, c.limit)
		}
		<-oldest.alive.Done()
		for i, c := range spared {
			if c.groups == nil {
				t.Errorf("%s: connection %d was closed too", name, i)
			}
			c.Close()
		}
		if len(g.open) > 0 {
			t.Errorf("%s: %d groups are left", name, len(g.open))
		}
	}
}

func TestHandshakesArePacedForEachSource(t *testing.T) {
	g := newGate()
	g.sources = NewBuckets(time.Hour, 1)
	again := g.dial(t, "2001:db8::1")
	g.dial(t, "2001:db8::7")
	g.dial(t, "2001:db8:0:1::1")
	again.origin.Address = netip.MustParseAddr("2001:db8::2")
	if err := again.enter(); !errors.Is(err, ErrTooFast) {
		t.Errorf("a second handshake from one /64 gives %v", err)
	}
}

func TestOnlyStrangersTakeTheSlowLane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate()
		// As full as a flood leaves it.
		g.slowLane = NewBuckets(time.Hour, 1)
		g.slowLane.Allow("", time.Now())
		g.strikes = NewBuckets(time.Hour, 2)
		for _, c := range []struct {
			address            string
			handshake, refusal time.Duration
		}{
			{"192.0.2.1", 0, maxWait}, {"192.0.2.1", 0, maxWait}, {"192.0.2.1", maxWait, maxWait}, {"192.0.2.2", 0, maxWait},
			{"192.0.2.7", 0, 0}, {"192.0.2.7", 0, 0}, {"192.0.2.7", 0, 0},
		} {
			start := time.Now()
			origin := g.dial(t, "%s", c.address).origin
			handshake := time.Since(start)
			g.Delay(new(http.Request), origin)
			if refusal := time.Since(start) - handshake; handshake != c.handshake || refusal != c.refusal {
				t.Errorf("waited %s and %s, want %+v", handshake, refusal, c)
			}
		}
	})
}

func TestBucketsAreBounded(t *testing.T) {
	b, now := NewBuckets(time.Minute, 1), time.Now()
	for i := range 2 * maxBuckets {
		if !b.Allow(fmt.Sprint(i), now) {
			t.Fatal("a crowd locked a newcomer out")
		}
	}
	const key = "late"
	if !b.Allow(key, now) || b.Allow(key, now) || !b.Allow(key, now.Add(time.Minute)) || b.known.Len() > maxBuckets {
		t.Errorf("the rate is wrong, or %d buckets are too many", b.known.Len())
	}
}
