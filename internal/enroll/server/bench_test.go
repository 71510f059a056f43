package server

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/procfs"
	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/controller"
	"nodemoat/internal/enroll"
	"nodemoat/internal/enroll/approver"
	"nodemoat/internal/enroll/inventory"
	"nodemoat/internal/testcluster"
	"nodemoat/internal/testcluster/testchart"
)

// newFleet has a cluster of its own, with the signer, the approver and the inventory at work.
func newFleet(b *testing.B, size int) (*site, []caller) {
	c := testcluster.Start(b, testcluster.WithControllers("csrsigning"))
	install(b, c)
	w := world{c, b, testchart.Client(b, c.Config)}
	for _, role := range []controller.Role{approver.Role(approver.Options{}), inventory.Role()} {
		options := controller.Options{Config: testchart.Token(b, c, role.Name), Logger: logr.Discard(), LeaseDuration: time.Minute}
		go func() { _ = controller.Run(b.Context(), options, role) }()
	}
	w.secret(testchart.Namespace, "keys", writing("/etc/key", "secret"))
	w.Apply(b, fmt.Sprintf(`
apiVersion: %s
kind: NodeConfig
metadata: {name: first}
spec: {phase: PreApproval, ignition: %s}
---
apiVersion: %[1]s
kind: NodeConfig
metadata: {name: keys}
spec: {secretRef: {name: keys}}`, v1alpha1.APIVersion, writing("/etc/motd", "hello")))
	s := w.serve(Options{})
	machines := make([]caller, size+1)
	for i := range machines {
		machines[i] = s.caller(fmt.Sprint("worker-", i), newAddress())
		must(b, w.admin.Create(b.Context(), &v1alpha1.NodeIdentity{
			ObjectMeta: metav1.ObjectMeta{Name: machines[i].name},
			Spec:       v1alpha1.NodeIdentitySpec{Addresses: []v1alpha1.Address{{Type: "InternalIP", Address: machines[i].from}}},
		}))
	}
	// One goes ahead, to know that all parts have started.
	machines[size].join()
	return s, machines[:size]
}

// join takes the steps of Ignition and of nodemoat join, with the latter's pauses. The program is a few bytes.
func (c caller) join() {
	persist := func(method, path string, body []byte) answer {
		for pause := 250 * time.Millisecond; c.t.Context().Err() == nil; pause = min(2*pause, 10*time.Second) {
			if a, err := c.try(c.transport(), method, path, body); err == nil && !a.refused() {
				return a
			}
			time.Sleep(wait.Jitter(pause/2, 1))
		}
		return answer{}
	}
	for _, path := range []string{"/config/worker", "/binary", enroll.IdentityPath} {
		persist(http.MethodGet, path, nil)
	}
	block, _ := pem.Decode([]byte(read[enroll.Reply](c.t, persist(http.MethodPost, enroll.EnrollPath, c.request(""))).Certificate))
	c.certificate = block.Bytes
	bundle := read[enroll.Bundle](c.t, persist(http.MethodGet, enroll.BundlePath(c.name), nil))
	persist(http.MethodPut, enroll.ReportPath(c.name), encode(c.t, enroll.Report{Digest: bundle.Digest, State: v1alpha1.ConfigApplied}))
}

// cpuSeconds are those of this process, which also plays the machines, and of the control plane.
func cpuSeconds(b *testing.B) (seconds float64) {
	processes, err := procfs.AllProcs()
	must(b, err)
	for _, process := range processes {
		if stat, err := process.Stat(); err == nil && (stat.PID == os.Getpid() || stat.PPID == os.Getpid()) {
			seconds += stat.CPUTime()
		}
	}
	return seconds
}

func (w world) countRequests() int {
	var list certificatesv1.CertificateSigningRequestList
	must(w.t, w.admin.List(w.t.Context(), &list))
	return len(list.Items)
}

// BenchmarkEnrol starts all machines at once, and ends when each has reported its configs applied.
func BenchmarkEnrol(b *testing.B) {
	for _, size := range []int{100, 1000} {
		b.Run(fmt.Sprint(size, "-machines"), func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				s, machines := newFleet(b, size)
				b.StartTimer()
				start, cpu := time.Now(), cpuSeconds(b)
				var joining sync.WaitGroup
				for _, m := range machines {
					joining.Go(m.join)
				}
				joining.Wait()
				took := time.Since(start)
				b.ReportMetric(cpuSeconds(b)-cpu, "cpu-s")
				b.ReportMetric(took.Seconds(), "wall-s")
				if requests := s.countRequests() - 1; requests != size || took > time.Minute {
					b.Errorf("%d requests in %s and %.0f s of CPU, want one for each machine within a minute", requests, took, cpuSeconds(b)-cpu)
				}
			}
		})
	}
}

// BenchmarkStrangers compares the median join alone with that beside 10,000 requests
// from 100 addresses, each of which asks again as soon as it is refused.
func BenchmarkStrangers(b *testing.B) {
	const requests, sources, joins = 10_000, 100, 30
	for name, keepAlive := range map[string]bool{"kept-connections": true, "new-connections": false} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				s, machines := newFleet(b, 2*joins)
				var sent atomic.Int32
				median := func(machines []caller) (time.Duration, int) {
					var times []time.Duration
					for i := 0; i < len(machines) && sent.Load() < requests; i++ {
						start := time.Now()
						machines[i].join()
						times = append(times, time.Since(start))
					}
					slices.Sort(times)
					return times[len(times)/2], len(times)
				}
				alone, _ := median(machines[:joins])
				start, cpu := time.Now(), cpuSeconds(b)
				var flood sync.WaitGroup
				for i := range sources {
					flood.Go(func() {
						s.caller(machines[joins+i%joins].name, newAddress()).pester(keepAlive, requests/sources, &sent)
					})
				}
				beside, joined := median(machines[joins:])
				flood.Wait()
				ratio := float64(beside) / float64(alone)
				b.ReportMetric(alone.Seconds()*1000, "alone-ms")
				b.ReportMetric(beside.Seconds()*1000, "beside-ms")
				b.ReportMetric(ratio, "ratio")
				b.ReportMetric(time.Since(start).Seconds(), "flood-wall-s")
				b.ReportMetric(cpuSeconds(b)-cpu, "flood-cpu-s")
				if extra := s.countRequests() - 1 - joins - joined; extra != 0 || ratio > 2 {
					b.Errorf("strangers made %d CSRs, and a join took %s beside them against %s alone", extra, beside, alone)
				}
			}
		})
	}
}

// pester asks for what the machine of its name would get.
func (c caller) pester(keepAlive bool, times int, sent *atomic.Int32) {
	via, request := c.transport(), c.request("")
	via.DisableKeepAlives = !keepAlive
	defer via.CloseIdleConnections()
	for i := range times {
		method, path, body := http.MethodPost, enroll.EnrollPath, request
		if i%2 == 0 {
			method, path, body = http.MethodGet, []string{"/config/worker", enroll.BundlePath(c.name)}[i/2%2], nil
		}
		if a, err := c.try(via, method, path, body); !a.refused() {
			c.t.Errorf("a stranger got %d, %v", a.status, err)
		}
		sent.Add(1)
	}
}
