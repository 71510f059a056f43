package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/confine"
	"nodemoat/internal/snapshot"
)

// addWebhook keeps an installed webhook in the set, so that its list of accounts
// changes with the policies.
func (p *Plan) addWebhook(s *snapshot.Snapshot, options Options) error {
	var before []*v1alpha1.NodeAgentPolicy
	for _, installed := range confine.FindInstalled(s) {
		if installed.Set == options.Set {
			before = append(before, installed.Agents...)
		}
	}
	p.Reauthorize = !confine.SameAuthorization(before, p.Policies())
	for i := range p.Agents {
		p.Agents[i].Notes = append(p.Agents[i].Notes, notesOnReads(s, p.Agents[i].Policy)...)
	}

	var err error
	p.Webhook, err = endpoint(s, options)
	return err
}

// endpoint is the given one, else the installed one. The same place keeps its CA unless another is given.
func endpoint(s *snapshot.Snapshot, options Options) (*confine.Endpoint, error) {
	at, name := options.Webhook, confine.WebhookConfigurationName(options.Set)
	var installed *confine.InstalledWebhook
	for _, config := range s.AdmissionWebhooks {
		if config.Object.Name == name {
			installed = confine.ReadWebhook(config.Object)
		}
	}
	if installed != nil {
		was := installed.Endpoint
		if at.Namespace+at.URL == "" {
			at.Namespace, at.URL = was.Namespace, was.URL
		}
		if at.CA == nil && at.Namespace == was.Namespace && strings.TrimRight(at.URL, "/") == was.URL {
			at.CA = was.CA
		}
	}
	switch {
	case at.Namespace+at.URL != "":
		return &at, nil
	case installed != nil:
		return nil, fmt.Errorf("ValidatingWebhookConfiguration %s no longer says where the webhook is: pass --webhook-service or --webhook-url, or delete it", name)
	case at.CA != nil:
		return nil, errors.New("--webhook-ca needs --webhook-service or --webhook-url, since the input holds no webhook of this set")
	}
	return nil, nil
}

func notesOnReads(s *snapshot.Snapshot, policy *v1alpha1.NodeAgentPolicy) []string {
	held := confine.HeldReads(policy)
	if len(held) == 0 {
		return nil
	}
	notes := []string{"its reads are held only where the API server asks nodemoat webhook --authorizer"}
	if s.Live() && s.ServerVersion.LessThan(version.MajorMinor(1, 32)) && slices.Contains(held, "pods") {
		notes = append(notes, "before Kubernetes 1.32 an authorizer sees no field selector, so in Deny mode it could not list or watch even its own node's pods")
	}
	return notes
}
