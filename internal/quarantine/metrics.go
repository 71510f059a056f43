package quarantine

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
)

// newMetrics gives the counter of removals.
func newMetrics(registry prometheus.Registerer, cached client.Reader) *prometheus.CounterVec {
	removals := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "nodemoat_quarantine_pod_removals_total", Help: "Requests to evict or delete a pod, by result.",
	}, []string{"action", "result"})
	registry.MustRegister(removals, census{
		cached:    cached,
		isolated:  prometheus.NewDesc("nodemoat_quarantine_isolated", "Whether a dry run has confirmed a Quarantine. Each has a series.", []string{"node"}, nil),
		remaining: prometheus.NewDesc("nodemoat_quarantine_remaining_pods", "Pods that are still bound to a quarantined node.", []string{"node"}, nil),
	})
	return removals
}

func countRemovals(counter *prometheus.CounterVec, removals []Removal, action v1alpha1.PodAction) {
	for _, removal := range removals {
		if removal.Err != nil {
			counter.WithLabelValues(string(action), "refused").Inc()
		} else if removal.Asked {
			counter.WithLabelValues(string(action), "accepted").Inc()
		}
	}
}

// census reads the cached Quarantines at each scrape.
type census struct {
	cached              client.Reader
	isolated, remaining *prometheus.Desc
}

func (c census) Describe(descs chan<- *prometheus.Desc) {
	descs <- c.isolated
	descs <- c.remaining
}

func (c census) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var list v1alpha1.QuarantineList
	if c.cached.List(ctx, &list, client.UnsafeDisableDeepCopy) != nil {
		return
	}
	for _, q := range list.Items {
		isolated := 0.0
		if meta.IsStatusConditionTrue(q.Status.Conditions, v1alpha1.QuarantineIsolated) {
			isolated = 1
		}
		out <- prometheus.MustNewConstMetric(c.isolated, prometheus.GaugeValue, isolated, q.Name)
		if q.Status.RemainingPods != nil {
			out <- prometheus.MustNewConstMetric(c.remaining, prometheus.GaugeValue, float64(*q.Status.RemainingPods), q.Name)
		}
	}
}
