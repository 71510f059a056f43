package controller

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// OpenPorts serves metrics and probes on the ports that the options name. They
// stay open whatever the API server does, so that its outage fails no liveness probe.
func (o Options) OpenPorts(own prometheus.Gatherer, ready func() bool) (stop func(), err error) {
	routes := map[string]*http.ServeMux{o.MetricsAddress: http.NewServeMux(), o.ProbeAddress: http.NewServeMux()}
	routes[o.MetricsAddress].HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		promhttp.HandlerFor(prometheus.Gatherers{metrics.Registry, own}, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
	routes[o.ProbeAddress].HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes[o.ProbeAddress].HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !ready() {
			http.Error(w, "the cluster has not been read yet", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	delete(routes, "")

	var servers []*http.Server
	stop = func() {
		for _, server := range servers {
			_ = server.Close()
		}
	}
	for address, handler := range routes {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			stop()
			return nil, fmt.Errorf("opening a port: %w", err)
		}
		o.Logger.Info("Listening", "address", listener.Addr().String())
		server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 90 * time.Second}
		servers = append(servers, server)
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				o.Logger.Error(err, "Stopped listening", "address", address)
			}
		}()
	}
	return stop, nil
}
