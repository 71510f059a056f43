// Package exposure records what whoever is root on a node could read, and words it for a responder.
package exposure

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/rbac"
)

// Budget is the time that the controller can spare before pods must go.
const Budget = 2 * time.Second

// Each unknown starts with its topic, by which Sharpen finds those that it has settled.
const (
	topicPods    = "Pods: "
	topicVolumes = "Secrets of volumes: "
	topicConfigs = "Secrets of NodeConfigs: "
	topicRights  = "Rights: "
	topicTokens  = "Token Secrets: "
)

const tokensInferred = topicTokens + "they were inferred from names, which misses any that is named otherwise. " +
	"To see them all, run nodemoat quarantine with the right to list Secrets."

// Options say what to record.
type Options struct {
	Node string
	// Namespace is the join server's, which holds the Secrets of NodeConfigs.
	Namespace string
	Now       time.Time
	// Budget, unless zero, is how long to read. What is left by then is an unknown.
	Budget time.Duration
}

// Record reads no Secret, and gives at most MaxBytes of JSON. It fails only
// without the node's pods, since evicting them would lose the evidence.
func Record(ctx context.Context, config *rest.Config, options Options) (*v1alpha1.Exposure, error) {
	c, err := connect(config)
	if err != nil {
		return nil, err
	}
	hurried := ctx
	if options.Budget > 0 {
		var cancel context.CancelFunc
		hurried, cancel = context.WithTimeoutCause(ctx, options.Budget, fmt.Errorf("not done within %s", options.Budget))
		defer cancel()
	}
	var (
		reads                                        sync.WaitGroup
		pods                                         []*corev1.Pod
		volumes                                      map[types.NamespacedName][]v1alpha1.ExposedSecret
		configs                                      []v1alpha1.ExposedSecret
		accounts                                     map[types.NamespacedName][]string
		index                                        *rbac.Index
		podsErr, volumesErr, configsErr, accountsErr error
		rightsErrs                                   []error
	)
	reads.Go(func() { pods, podsErr = c.pods(hurried, options.Node, "") })
	reads.Go(func() { volumes, volumesErr = c.volumeSecrets(hurried) })
	reads.Go(func() { configs, configsErr = c.configSecrets(hurried, options.Node, options.Namespace) })
	reads.Go(func() { accounts, accountsErr = c.accounts(hurried) })
	reads.Go(func() { index, rightsErrs = c.rights(hurried) })
	reads.Wait()

	e := &v1alpha1.Exposure{Time: metav1.NewTime(options.Now), Unknowns: []string{tokensInferred}}
	if podsErr != nil && hurried.Err() != nil {
		// Before 1.31 a fresh list scans every pod in etcd, while the cache has an index.
		pods, podsErr = c.pods(ctx, options.Node, "0")
		e.Unknowns = append(e.Unknowns, topicPods+"to save time they were read from the API server's cache, which may lack the newest")
	}
	if podsErr != nil {
		return nil, fmt.Errorf("recording what node %q could read: %w", options.Node, podsErr)
	}
	e.Pods = int32(len(pods))
	e.Secrets, e.Accounts = secretsOf(pods, volumes, configs), accountsOf(pods)
	if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return len(claimsOf(pod)) > 0 }) {
		addUnknowns(e, topicVolumes, volumesErr)
	}
	addUnknowns(e, topicConfigs, configsErr)
	addUnknowns(e, topicTokens, accountsErr)
	addUnknowns(e, topicRights, rightsErrs...)
	if missing := trace(e, options.Node, index, inferTokens(accounts, e.Secrets)); len(rightsErrs) == 0 {
		addUnknowns(e, topicRights, missing...)
	}
	bound(e)
	return e, nil
}

// Sharpen adds what the caller may read and the controller may not: the metadata
// of token Secrets, which takes the place of what was inferred. It also reads
// RBAC again, with no hurry. A right that was recorded stays, though it has
// since been removed. The result is not bounded.
func Sharpen(ctx context.Context, config *rest.Config, node string, recorded *v1alpha1.Exposure) (*v1alpha1.Exposure, error) {
	if recorded == nil {
		return nil, nil
	}
	c, err := connect(config)
	if err != nil {
		return nil, err
	}
	e := recorded.DeepCopy()
	settle := func(topic string) {
		e.Unknowns = slices.DeleteFunc(e.Unknowns, func(unknown string) bool { return strings.HasPrefix(unknown, topic) })
	}
	tokens, err := c.tokens(ctx)
	if err == nil {
		settle(topicTokens)
		e.Omitted.UnboundTokens = 0
	} else {
		addUnknowns(e, topicTokens, err)
		tokens = recorded.UnboundTokens
	}
	index, rightsErrs := c.rights(ctx)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	missing := trace(e, node, index, tokens)
	news := slices.ContainsFunc(e.Accounts, func(a v1alpha1.ExposedAccount) bool {
		return !slices.ContainsFunc(recorded.Accounts, func(b v1alpha1.ExposedAccount) bool { return keyOf(a) == keyOf(b) })
	})
	if len(rightsErrs) == 0 {
		settle(topicRights)
		addUnknowns(e, topicRights, missing...)
	} else if news {
		addUnknowns(e, topicRights, rightsErrs...)
	}
	return e, nil
}

func addUnknowns(e *v1alpha1.Exposure, topic string, errs ...error) {
	for _, err := range errs {
		if err != nil {
			e.Unknowns = append(e.Unknowns, topic+err.Error())
		}
	}
	e.Unknowns = sortedSet(e.Unknowns)
}

func sortedSet(lists ...[]string) []string {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}
