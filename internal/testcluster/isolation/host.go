//go:build linux

package isolation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// HubIP is where every Host reaches the test's own network namespace.
const HubIP = "198.51.100.1"

// Host is a network namespace inside the isolation, with one address and one cable, to the hub.
type Host struct {
	IP        string
	namespace string
}

// NewHost makes a Host that lasts as long as the test. No two may have one IPv4 address.
func NewHost(t testing.TB, address string) *Host {
	t.Helper()
	if err := Verify(); err != nil {
		t.Fatalf("refusing to make a network: %v", err)
	}
	name := fmt.Sprintf("host%x", netip.MustParseAddr(address).As4())
	for _, line := range []string{
		"address replace HUB/32 dev lo",
		"netns add NAME",
		"link add NAME type veth peer name eth0 netns NAME",
		"address add HUB peer ADDRESS dev NAME",
		"link set NAME up",
		"-netns NAME address add ADDRESS peer HUB dev eth0",
		"-netns NAME link set lo up",
		"-netns NAME link set eth0 up",
	} {
		if err := ip(strings.Fields(strings.NewReplacer("HUB", HubIP, "NAME", name, "ADDRESS", address).Replace(line))...); err != nil {
			t.Fatal(err)
		}
	}
	t.Cleanup(func() {
		if err := errors.Join(ip("link", "delete", name), ip("netns", "delete", name)); err != nil {
			t.Error(err)
		}
	})
	return &Host{IP: address, namespace: "/run/netns/" + name}
}

func ip(args ...string) error {
	if out, err := exec.Command("ip", args...).CombinedOutput(); errors.Is(err, exec.ErrNotFound) {
		return fmt.Errorf("%w: install iproute2", err)
	} else if err != nil {
		return fmt.Errorf("ip %s: %w: %s", strings.Join(args, " "), err, out)
	}
	return nil
}

// Prefix, before a command line, runs it on the Host, as the same process.
func (h *Host) Prefix() []string { return []string{"nsenter", "--net=" + h.namespace} }

// DialContext connects from the Host to an IP address and port.
func (h *Host) DialContext(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.visit(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Forward makes a loopback address of the test's, such as the API server's, answer on the Host too.
func (h *Host) Forward(t testing.TB, address string) {
	t.Helper()
	var listener net.Listener
	if err := h.visit(func() (err error) {
		listener, err = net.Listen("tcp", address)
		return err
	}); err != nil {
		t.Fatalf("forwarding %s: %v", address, err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go splice(near, address)
		}
	}()
}

func splice(near net.Conn, address string) {
	defer near.Close()
	far, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(far, near)
		_ = far.Close()
	}()
	_, _ = io.Copy(near, far)
}

// visit calls open on a thread that is on the Host. A socket stays where it was opened.
func (h *Host) visit(open func() error) error {
	there, err := os.Open(h.namespace)
	if err != nil {
		return err
	}
	defer there.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer home.Close()
	if err := unix.Setns(int(there.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("entering %s: %w", h.namespace, err)
	}
	defer func() {
		if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
			panic(fmt.Sprintf("a thread is left in %s: %v", h.namespace, err))
		}
	}()
	return open()
}
