package quarantine_test

import (
	"fmt"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/quarantine"
	"nodemoat/internal/testcluster/testchart"
)

func secondsUntil(b *testing.B, start time.Time, done func() bool) float64 {
	for !done() {
		if time.Sleep(10 * time.Millisecond); time.Since(start) > 2*time.Minute {
			b.Fatal("still waiting after two minutes")
		}
	}
	return time.Since(start).Seconds()
}

// BenchmarkQuarantine times each step from the creation of the Quarantine. Run it with -benchtime 1x.
func BenchmarkQuarantine(b *testing.B) {
	w := newWorld(b)
	round := 0
	fresh := func() string {
		round++
		return w.edit(b, fmt.Sprint("node-", round), trusted).Name
	}
	report := func(b *testing.B, seconds, limit float64) {
		if b.ReportMetric(seconds, "seconds"); seconds > limit {
			b.Errorf("took %.2f seconds, want at most %v", seconds, limit)
		}
	}
	silenced := func(b *testing.B, name string) func() bool {
		kubelet, node := testchart.Client(b, w.Kubelet(b, name)), w.node(b, name)
		return func() bool {
			return quarantine.IsRefusal(kubelet.Patch(b.Context(), node.DeepCopy(), merge(`{}`), client.DryRunAll), name)
		}
	}
	b.Run("isolation with no controller", func(b *testing.B) {
		for b.Loop() {
			name := fresh()
			isSilenced, start := silenced(b, name), time.Now()
			w.quarantine(b, name, v1alpha1.PodsKeep)
			report(b, secondsUntil(b, start, isSilenced), 2)
		}
	})
	for _, action := range []v1alpha1.PodAction{v1alpha1.PodsEvict, v1alpha1.PodsForceDelete} {
		b.Run("110 pods/"+string(action), func(b *testing.B) {
			testchart.Run(b, w.Cluster, quarantine.Role())
			for b.Loop() {
				name := fresh()
				for i := range 110 {
					w.pod(b, name, fmt.Sprint("pod-", i), name)
				}
				start := time.Now()
				w.quarantine(b, name, action)
				report(b, secondsUntil(b, start, func() bool {
					c := meta.FindStatusCondition(w.get(b, name).Status.Conditions, v1alpha1.QuarantinePodsRemoved)
					return c != nil && (c.Status == metav1.ConditionTrue || c.Reason == quarantine.ReasonTerminating)
				}), 5)
			}
		})
	}
	for _, count := range []int{0, 1, quarantine.Many} {
		b.Run(fmt.Sprintf("a bystander's write/%d Quarantines", count), func(b *testing.B) {
			const writes = 200
			for range count {
				w.isolate(b, fresh(), v1alpha1.PodsKeep)
			}
			node := w.node(b, fresh())
			kubelet := testchart.Client(b, w.Kubelet(b, node.Name))
			for b.Loop() {
				for i := range writes {
					must(b, kubelet.Status().Patch(b.Context(), node, merge(fmt.Sprintf(`{"status": {"nodeInfo": {"bootID": "%d"}}}`, i))))
				}
			}
			b.ReportMetric(float64(b.Elapsed().Milliseconds())/float64(b.N*writes), "ms/write")
		})
	}
	b.Run("open after the server restarts", func(b *testing.B) {
		for b.Loop() {
			name := fresh()
			isSilenced := silenced(b, name)
			w.isolate(b, name, v1alpha1.PodsKeep)
			w.KillAPIServer(b)()
			b.ReportMetric(secondsUntil(b, time.Now(), isSilenced), "seconds")
		}
	})
}
