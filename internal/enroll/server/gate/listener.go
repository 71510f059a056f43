package gate

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/pires/go-proxyproto"
)

// What a caller may send before its first request. TLS alone would take, and keep,
// 256 KiB of certificates, which are many times larger once parsed.
const (
	maxOpeningBytes = 48 << 10
	maxChainBytes   = 6 << 10
)

// CheckChain is for tls.Config.VerifyPeerCertificate.
func CheckChain(chain [][]byte, _ [][]*x509.Certificate) error {
	if len(slices.Concat(chain...)) > maxChainBytes {
		return errors.New("the client's certificates are larger than 6 KiB")
	}
	return nil
}

// Listener goes under TLS.
func (g *Gate) Listener(inner net.Listener) net.Listener { return listener{inner, g} }

type listener struct {
	net.Listener
	gate *Gate
}

func (l listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	peer := parseAddress(inner.RemoteAddr().String())
	c := &conn{Conn: inner, gate: l.gate, origin: Origin{peer, l.gate.proxies.contain(peer)}}
	if c.origin.Proxy && l.gate.proxyProtocol {
		c.Conn = proxyproto.NewConn(inner, proxyproto.WithPolicy(proxyproto.REQUIRE))
	}
	c.alive, c.end = context.WithCancel(context.Background())
	c.entered = sync.OnceValue(c.enter)
	return c, nil
}

type conn struct {
	net.Conn
	gate  *Gate
	alive context.Context
	end   context.CancelFunc
	// entered settles origin. It may block, so it runs at the first Read and not in Accept.
	entered func() error
	origin  Origin
	// opening counts the bytes that are read until requested is set.
	opening   int
	requested atomic.Bool
	// groups belongs to the gate's lock.
	groups []group
}

func (c *conn) enter() error {
	if proxied, ok := c.Conn.(*proxyproto.Conn); ok {
		// A header for a health check names no caller.
		if header := proxied.ProxyHeader(); header != nil && header.Command.IsProxy() {
			if source, _, ok := header.TCPAddrs(); ok {
				c.origin = Origin{Address: parseAddress(source.String())}
			}
		}
	}
	// A proxy's own connections carry many callers' requests.
	if c.origin.Proxy {
		return nil
	}
	return c.gate.enter(c)
}

func (c *conn) Read(b []byte) (int, error) {
	if err := c.entered(); err != nil {
		return 0, err
	}
	if c.requested.Load() {
		return c.Conn.Read(b)
	}
	if c.opening >= maxOpeningBytes {
		return 0, errors.New("the client sent 48 KiB and no request")
	}
	n, err := c.Conn.Read(b[:min(len(b), maxOpeningBytes-c.opening)])
	c.opening += n
	return n, err
}

func (c *conn) Close() error {
	c.end()
	c.gate.regroup(c)
	return c.Conn.Close()
}
