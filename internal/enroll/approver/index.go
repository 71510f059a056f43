package approver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/enroll/inventory"
)

// The cache is shared with other roles, hence the prefix.
const (
	nodeIndex    = "approver.node"
	waitingIndex = "approver.waiting"
	addressIndex = "approver.address"
	subjectIndex = "approver.subject"
)

func addIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	unlessEmpty := func(value string) []string {
		if value == "" {
			return nil
		}
		return []string{value}
	}
	return errors.Join(
		indexer.IndexField(ctx, &csr{}, nodeIndex, func(o client.Object) []string { return unlessEmpty(nodeOf(o.(*csr))) }),
		indexer.IndexField(ctx, &csr{}, waitingIndex, func(o client.Object) []string { return unlessEmpty(waitingReason(o.(*csr))) }),
		indexer.IndexField(ctx, &v1alpha1.NodeIdentity{}, addressIndex, func(o client.Object) []string {
			return append(inventory.AddressesOf(o.(*v1alpha1.NodeIdentity)), o.GetName())
		}),
		indexer.IndexField(ctx, &v1alpha1.NodeIdentity{}, subjectIndex, func(o client.Object) []string {
			return unlessEmpty(subjectOf(o.(*v1alpha1.NodeIdentity).Status.Enrollment))
		}))
}

// csrsBy gives the cache's own objects, oldest first. They must not be changed.
func csrsBy(ctx context.Context, cached client.Reader, index, value string) ([]*csr, error) {
	var list csrList
	if err := cached.List(ctx, &list, client.MatchingFields{index: value}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("looking up the requests of %s: %w", value, err)
	}
	csrs := make([]*csr, len(list.Items))
	for i := range list.Items {
		csrs[i] = &list.Items[i]
	}
	slices.SortFunc(csrs, func(a, b *csr) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return csrs, nil
}

// identitiesBy gives sorted names.
func identitiesBy(ctx context.Context, cached client.Reader, index, value string) ([]string, error) {
	var list v1alpha1.NodeIdentityList
	if err := cached.List(ctx, &list, client.MatchingFields{index: value}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("looking up the identities of %s: %w", value, err)
	}
	names := make([]string, len(list.Items))
	for i := range list.Items {
		names[i] = list.Items[i].Name
	}
	slices.Sort(names)
	return names, nil
}

// otherOwners names, for each address that has one, another node that lists it or is called so.
func otherOwners(ctx context.Context, cached client.Reader, node string, addresses []string) (map[string]string, error) {
	owners := map[string]string{}
	for _, address := range addresses {
		names, err := identitiesBy(ctx, cached, addressIndex, address)
		if err != nil {
			return nil, err
		}
		if err := cached.Get(ctx, client.ObjectKey{Name: address}, &corev1.Node{}, client.UnsafeDisableDeepCopy); err == nil {
			names = append(names, address)
		} else if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if i := slices.IndexFunc(names, func(name string) bool { return name != node }); i >= 0 {
			owners[address] = names[i]
		}
	}
	return owners, nil
}
