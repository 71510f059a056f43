package machine

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/inventory"
)

// Device is a network interface that is up.
type Device struct {
	Name      string
	Addresses []netip.Addr
}

// containerDevice matches what runtimes and network plugins make. Many nodes share those addresses.
var containerDevice = regexp.MustCompile(`^(docker|podman|cni|veth|virbr|flannel|cali|tunl|vxlan|cilium|lxc|kube-|nodelocaldns|weave|antrea|ovn-k8s)|^br-[0-9a-f]{12}$`)

// Devices lists this machine's, but for loopback.
func Devices() ([]Device, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("listing network devices: %w", err)
	}
	var devices []Device
	for _, i := range interfaces {
		if i.Flags&net.FlagUp == 0 || i.Flags&net.FlagLoopback != 0 {
			continue
		}
		addresses, err := i.Addrs()
		if err != nil {
			return nil, fmt.Errorf("listing the addresses of %s: %w", i.Name, err)
		}
		device := Device{Name: i.Name}
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil {
				device.Addresses = append(device.Addresses, prefix.Addr().Unmap())
			}
		}
		devices = append(devices, device)
	}
	return devices, nil
}

// Identity describes a machine for the inventory. The attestation may be nil.
func Identity(name string, devices []Device, attestation *v1alpha1.Attestation) (*v1alpha1.NodeIdentity, error) {
	// A kubelet folds its host's name in the same way.
	if name = inventory.Canonical(name); !validNode(name) {
		return nil, fmt.Errorf("%q cannot be the name of a Node", name)
	}
	identity := &v1alpha1.NodeIdentity{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.NodeIdentityKind},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1alpha1.NodeIdentitySpec{Attestation: attestation},
	}
	for _, device := range devices {
		for _, ip := range device.Addresses {
			address := v1alpha1.Address{Type: corev1.NodeInternalIP, Address: ip.String()}
			if ip.IsGlobalUnicast() && !containerDevice.MatchString(device.Name) && !slices.Contains(identity.Spec.Addresses, address) {
				identity.Spec.Addresses = append(identity.Spec.Addresses, address)
			}
		}
	}
	return identity, nil
}
