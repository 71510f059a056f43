package inventory

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"nodemoat/api/v1alpha1"
)

// Canonical is the one spelling of an IP address or a name, by which addresses are compared.
func Canonical(address string) string {
	if ip, err := netip.ParseAddr(address); err == nil {
		return ip.Unmap().String()
	}
	// Only ASCII has a case here: strings.ToLower would read the Kelvin sign as "k".
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, strings.TrimSuffix(address, "."))
}

// AddressesOf gives an identity's addresses, canonical, sorted and each once.
func AddressesOf(identity *v1alpha1.NodeIdentity) []string {
	addresses := make([]string, len(identity.Spec.Addresses))
	for i, address := range identity.Spec.Addresses {
		addresses[i] = Canonical(address.Address)
	}
	slices.Sort(addresses)
	return slices.Compact(addresses)
}

// InRanges reports whether a canonical address is an IP address in one of an identity's ranges.
func InRanges(identity *v1alpha1.NodeIdentity, address string) bool {
	ip, err := netip.ParseAddr(address)
	return err == nil && slices.ContainsFunc(identity.Spec.AddressRanges, func(listed v1alpha1.AddressRange) bool {
		network, err := netip.ParsePrefix(string(listed))
		if mapped := network.Bits() - 96; network.Addr().Is4In6() && mapped >= 0 {
			network = netip.PrefixFrom(network.Addr().Unmap(), mapped)
		}
		return err == nil && network.Contains(ip)
	})
}

// BrokenRanges gives an identity's ranges that hold nothing, since they are no
// networks. Kubernetes 1.30 cannot refuse them.
func BrokenRanges(identity *v1alpha1.NodeIdentity) []string {
	var broken []string
	for _, listed := range identity.Spec.AddressRanges {
		if _, err := netip.ParsePrefix(string(listed)); err != nil {
			broken = append(broken, string(listed))
		}
	}
	return broken
}

// Duplicate is an address that several identities list, whatever its type.
type Duplicate struct {
	Address string
	// Names are sorted.
	Names []string
}

// Duplicates are sorted by address.
func Duplicates(identities []*v1alpha1.NodeIdentity) []Duplicate {
	names := map[string][]string{}
	for _, identity := range identities {
		for _, address := range AddressesOf(identity) {
			names[address] = append(names[address], identity.Name)
		}
	}
	var duplicates []Duplicate
	for address, names := range names {
		if len(names) > 1 {
			slices.Sort(names)
			duplicates = append(duplicates, Duplicate{address, names})
		}
	}
	slices.SortFunc(duplicates, func(a, b Duplicate) int { return strings.Compare(a.Address, b.Address) })
	return duplicates
}

// nodeAddresses keeps the order, since the first address of a type is the one in use.
func nodeAddresses(identity *v1alpha1.NodeIdentity) []corev1.NodeAddress {
	var addresses []corev1.NodeAddress
	for _, listed := range identity.Spec.Addresses {
		if address := (corev1.NodeAddress{Type: listed.Type, Address: Canonical(listed.Address)}); !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// unlisted gives the Node's addresses that its identity does not allow.
func unlisted(identity *v1alpha1.NodeIdentity, node *corev1.Node) []string {
	listed := AddressesOf(identity)
	var found []string
	for _, reported := range node.Status.Addresses {
		address := Canonical(reported.Address)
		if !slices.Contains(listed, address) && !InRanges(identity, address) && (reported.Type != corev1.NodeHostName || address != node.Name) {
			found = append(found, address)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
