// Package server is the join server. It gives expected machines their first
// config, relays their requests to the approver, and gives enrolled ones the rest.
package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"log"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/internal/controller"
	"nodemoat/internal/enroll/server/gate"
	"nodemoat/internal/enroll/server/relay"
	"nodemoat/internal/prose"
)

// drainTime lets downloads end within a pod's grace period: Ignition does not retry one that is cut short.
const drainTime = 25 * time.Second

type server struct {
	*settings
	log logr.Logger
	now func() time.Time
	// cached costs no request. Only a caller who has shown a node's certificate is worth one to live.
	cached client.Reader
	live   client.Client
	ready  atomic.Bool

	gate     *gate.Gate
	board    *relay.Board
	library  *library
	events   *events
	quiet    *quietLog
	requests *prometheus.CounterVec
}

// Run serves until ctx ends. It fails if it cannot start.
func Run(ctx context.Context, process controller.Options, options Options) error {
	ctx, cancel := context.WithCancel(logr.NewContext(ctx, process.Logger))
	defer cancel()
	settings, err := options.load(ctx, process.Config)
	if err != nil {
		return err
	}
	defer settings.binary.file.Close()
	s := &server{
		settings: settings, log: process.Logger, now: time.Now, quiet: newQuietLog(process.Logger),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "nodemoat_serve_requests_total", Help: "Requests, by route and by Served or the reason for the refusal.",
		}, []string{"route", "result"}),
	}
	s.gate = gate.New(settings.proxies, options.ProxyProtocol, s.expects)
	follow, err := s.connect(ctx, process)
	if err != nil {
		return controller.Explain(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(s.requests, prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "nodemoat_serve_certificate_expiry_timestamp_seconds", Help: "When the server's certificate expires.",
	}, func() float64 { return float64(s.pair.Get().TLS.Leaf.NotAfter.Unix()) }))
	stop, err := process.OpenPorts(registry, s.ready.Load)
	if err != nil {
		return err
	}
	defer stop()
	listener, err := net.Listen("tcp", options.Listen)
	if err != nil {
		return fmt.Errorf("opening a port: %w", err)
	}
	s.log.Info("Serving machines", "address", listener.Addr().String(), "apiServer", s.apiServer)

	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return follow(ctx) })
	running.Go(func() error { return s.serve(ctx, listener) })
	return running.Wait()
}

func (s *server) serve(ctx context.Context, listener net.Listener) error {
	web := &http.Server{
		Handler:           s,
		ConnContext:       gate.ConnContext,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       20 * time.Second,
		WriteTimeout:      2 * time.Minute,
		IdleTimeout:       30 * time.Second,
		MaxHeaderBytes:    8 << 10,
		ErrorLog:          log.New(connectionLog{s}, "", 0),

		DisableGeneralOptionsHandler: true,
	}
	// With no HTTP/2, to bound connections is to bound requests.
	return controller.ServeUntil(ctx, web, func() error {
		return web.Serve(tls.NewListener(s.gate.Listener(listener), &tls.Config{
			MinVersion: tls.VersionTLS12,
			// A certificate proves here only that the caller holds its key. Each route judges the rest.
			ClientAuth:             tls.RequestClientCert,
			VerifyPeerCertificate:  gate.CheckChain,
			SessionTicketsDisabled: true,
			GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &s.pair.Get().TLS, nil },
		}))
	}, 0, drainTime)
}

// connectionLog takes net/http's lines, which any caller can cause.
type connectionLog struct{ *server }

func (l connectionLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	rest, handshake := strings.CutPrefix(text, "http: TLS handshake error from ")
	peer, cause, _ := strings.Cut(rest, ": ")
	host, _, _ := net.SplitHostPort(peer)
	switch {
	case !handshake:
		l.log.Info("HTTP server", "message", text)
	// A load balancer's health check only connects.
	case cause != "EOF":
		l.quiet.info(host, l.now(), "TLS handshake failed", "address", host, "message", prose.Clip(cause))
	}
	return len(line), nil
}
