package machine

import (
	"net/netip"
	"testing"

	"nodemoat/api/v1alpha1"
)

func TestIdentity(t *testing.T) {
	t.Parallel()
	device := func(name string, addresses ...string) Device {
		d := Device{Name: name}
		for _, address := range addresses {
			d.Addresses = append(d.Addresses, netip.MustParseAddr(address))
		}
		return d
	}
	identity := must(Identity("Node1.Corp.", []Device{
		device("eth0", "192.0.2.7", "2001:DB8::7", "fe80::7", "169.254.0.7"),
		device("br-ex", "192.0.2.7", "198.51.100.7"),
		device("docker0", "172.17.0.1"), device("br-0123456789ab", "172.18.0.1"), device("kube-ipvs0", "10.96.0.1"),
	}, nil))
	expect(t, "the name", identity.Name, "node1.corp")
	expect(t, "addresses", identity.Spec.Addresses, []v1alpha1.Address{
		{Type: "InternalIP", Address: "192.0.2.7"}, {Type: "InternalIP", Address: "2001:db8::7"}, {Type: "InternalIP", Address: "198.51.100.7"},
	})
	if _, err := Identity("rack_7", nil, nil); err == nil {
		t.Error("rack_7 passed for a Node's name")
	}
}
