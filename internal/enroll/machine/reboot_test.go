package machine

import "testing"

func TestRebootsOnceForEachDigest(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.offer("first", true)
	b := newBox(t, w)
	b.mustNotFinish("rebooting for kernel")
	expect(t, "commands", b.commands(), enableUnit+"reboot\n")

	// In the same boot, the reboot has yet to happen.
	b.mustNotFinish("rebooting for kernel")
	expect(t, "commands", b.commands(), "reboot\n")
	expect(t, "the kubeconfig before the reboot", b.read(kubeletConf), "")

	for range 2 {
		b.boot()
		b.mustJoin()
	}
	expect(t, "commands", b.commands(), restartKubelet)
	expectReports(t, w, rebooting, rebooting, applied, applied)
}

func TestServingNodeDoesNotRebootUnasked(t *testing.T) {
	t.Parallel()
	w, b := joinedBox(t)
	w.offer("second", true)
	b.mustJoin()
	b.mustHaveSaid("worker-7 needs a reboot for kernel")
	expect(t, "commands", b.commands(), "")
	expect(t, "files", b.read(secretFile)+" "+b.read(rebootSentinel), "second nodemoat\n")

	b.Reboot = RebootAlways
	b.mustNotFinish("rebooting for kernel")
	b.boot()
	b.mustJoin()
	expect(t, "commands", b.commands(), "reboot\n")
	expectReports(t, w, rebooting, rebooting, applied)
}

func TestRebootLeftToOthers(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*box){
		"never":      func(b *box) { b.Reboot = RebootNever },
		"no command": func(b *box) { b.System.Reboot = nil },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.offer("first", true)
			b := newBox(t, w)
			change(b)
			b.mustNotFinish("will not reboot itself")
			b.boot()
			b.mustJoin()
			expect(t, "commands", b.commands(), enableUnit+restartKubelet)
			expectReports(t, w, rebooting, applied)
		})
	}
}

func TestFailedRebootIsReported(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.offer("first", true)
	b := newBox(t, w)
	b.System.Reboot = []string{"false"}
	if err := b.join(); err == nil {
		t.Error("it succeeded")
	}
	expectReports(t, w, rebooting, failed)
}
