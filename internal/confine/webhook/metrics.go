package webhook

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

type metrics struct {
	registry  *prometheus.Registry
	decisions *prometheus.CounterVec
	seconds   *prometheus.HistogramVec
	asks      prometheus.Counter
	expiry    prometheus.Gauge
}

func newMetrics() *metrics {
	registry := prometheus.NewRegistry()
	add := promauto.With(registry)
	return &metrics{
		registry: registry,
		decisions: add.NewCounterVec(prometheus.CounterOpts{
			Name: "nodemoat_webhook_decisions_total", Help: "Reviews answered, by result (pass, audit, warn, deny or malformed) and rule.",
		}, []string{"review", "result", "rule"}),
		seconds: add.NewHistogramVec(prometheus.HistogramOpts{
			Name: "nodemoat_webhook_decision_seconds", Help: "Time to answer a review.", Buckets: []float64{.00025, .001, .005, .025, .1, 1, 4},
		}, []string{"review"}),
		asks:   add.NewCounter(prometheus.CounterOpts{Name: "nodemoat_webhook_live_reads_total", Help: "Reads of pods from the API server, made for a decision."}),
		expiry: add.NewGauge(prometheus.GaugeOpts{Name: "nodemoat_webhook_certificate_expiry_timestamp_seconds", Help: "When the serving certificate ends."}),
	}
}

func (m *metrics) countUnrouted(accounts func() []string) {
	promauto.With(m.registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "nodemoat_webhook_unrouted_agents", Help: "Accounts that may evict or exec, and that no intact ValidatingWebhookConfiguration lists in their mode.",
	}, func() float64 { return float64(len(accounts())) })
}

func (m *metrics) observe(review string, o *objection, malformed error, took time.Duration) {
	result, rule := "pass", ""
	if malformed != nil {
		result = "malformed"
	} else if o != nil {
		result, rule = strings.ToLower(string(o.mode)), o.rule
	}
	m.decisions.WithLabelValues(review, result, rule).Inc()
	m.seconds.WithLabelValues(review).Observe(took.Seconds())
}
