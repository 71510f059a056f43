package devices

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"nodemoat/api/v1alpha1"
)

// Preview says what a Quarantine would do to the node's devices. It only reads.
func Preview(ctx context.Context, config *rest.Config, node string, pods v1alpha1.PodAction) (string, error) {
	s, api, err := open(ctx, config)
	if err != nil {
		return "", err
	} else if !api.on() {
		return featureOff, nil
	}
	in := situation{pods: pods, recorded: true}
	if in.node, err = s.typed.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{}); apierrors.IsNotFound(err) {
		in.node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node}}
	} else if err != nil {
		return "", fmt.Errorf("reading the Node: %w", err)
	}
	if in.slices, err = listAll(ctx, s, api.slices, "", readSlice); err != nil {
		return "", err
	}
	if in.claims, err = listAll(ctx, s, api.claims, "", readClaim); err != nil {
		return "", err
	}
	if in.rules, err = s.rulesOf(ctx, api, node); err != nil {
		return "", err
	}
	var fault error
	in.isNode = func(name string) bool {
		_, err := s.typed.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			fault = fmt.Errorf("looking for a Node named like a pool: %w", err)
		}
		return err == nil
	}
	p, err := s.plan(ctx, in)
	if err != nil {
		return "", err
	}
	return p.describe("Would be tainted"), fault
}

// Remaining counts the node's rules.
func Remaining(ctx context.Context, config *rest.Config, node string) (int, error) {
	s, api, err := open(ctx, config)
	if err != nil || !api.on() {
		return 0, err
	}
	rules, err := s.rulesOf(ctx, api, node)
	return len(rules), err
}

func open(ctx context.Context, config *rest.Config) (server, served, error) {
	s, err := connect(config)
	if err != nil {
		return s, served{}, err
	}
	api, err := s.discover(ctx)
	return s, api, err
}
