package approver

import (
	"slices"

	"nodemoat/internal/enroll/inventory"
	"nodemoat/internal/prose"
)

// names gives what a serving request would have its certificate name, canonical.
func (r *request) names() []string {
	var names []string
	for _, name := range r.body.DNSNames {
		names = append(names, inventory.Canonical(name))
	}
	for _, ip := range r.body.IPAddresses {
		names = append(names, inventory.Canonical(ip.String()))
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// judgeServing never looks at the Node's addresses, which are the kubelet's own word.
func judgeServing(r *request, f facts) decision {
	name, listed := f.Identity.Name, inventory.AddressesOf(f.Identity)
	var unlisted, taken []string
	for _, asked := range r.names() {
		switch {
		case asked == name:
		case f.owners[asked] != "":
			taken = append(taken, asked+" of "+f.owners[asked])
		case !slices.Contains(listed, asked) && !inventory.InRanges(f.Identity, asked):
			unlisted = append(unlisted, asked)
		}
	}
	switch {
	case len(taken) > 0:
		return wait(ReasonAddressOfAnother, "the certificate would name %s; no two nodes may share a name or an address", prose.Some(taken, 5))
	case len(unlisted) > 0:
		advice := "if that is the machine's, add it to spec.addresses or spec.addressRanges"
		if broken := inventory.BrokenRanges(f.Identity); len(broken) > 0 {
			advice += ", where " + prose.Some(broken, 3) + " is no network"
		}
		return wait(ReasonUnlistedAddress, "the certificate would name %s, which NodeIdentity %s does not list; %s", prose.Some(unlisted, 5), name, advice)
	}
	return approve("NodeIdentity %s lists every name and address", name)
}
