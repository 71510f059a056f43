package explain

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/admit"
	"nodemoat/internal/confine"
	"nodemoat/internal/confine/audit"
	"nodemoat/internal/prose"
)

// WriteJSON prints the answer for programs.
func (a *Answer) WriteJSON(out io.Writer) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(struct {
		SchemaVersion int `json:"schemaVersion"`
		*Answer
	}{1, a})
}

type page struct{ strings.Builder }

func (p *page) row(label, format string, args ...any) {
	fmt.Fprintf(p, "%-9s%s\n", label, prose.Printable(fmt.Sprintf(format, args...)))
}

// WriteText prints the answer for people, with the verdict last.
func (a *Answer) WriteText(out io.Writer) error {
	var p page
	p.row("Request", "%s", a.Request)
	a.RBAC.write(&p, len(a.Policies) > 0 && a.NodeRestriction == nil)
	if step := a.NodeRestriction; step != nil && step.Verdict == Denied {
		p.row("Plugin", "NodeRestriction refuses it, where the server runs that plugin")
	} else if step != nil {
		p.row("Plugin", "NodeRestriction %s", step.Message)
	}
	for _, step := range a.Policies {
		if err := step.write(&p); err != nil {
			return err
		}
	}
	if len(a.Policies) == 0 {
		p.row("Policy", "none applies")
	}
	for _, note := range a.Notes {
		p.row("Note", "%s", note)
	}
	p.WriteString("\n")
	a.writeVerdict(&p)
	_, err := io.WriteString(out, p.String())
	return err
}

func (a *Answer) writeVerdict(p *page) {
	if a.Verdict != Allowed {
		p.row("Verdict", "%s", a.Verdict)
		p.row("", "%s", a.Message)
		return
	}
	label := "Verdict"
	for _, step := range a.Policies {
		if step.WouldDeny {
			p.row(label, "allowed, but only because %s %s; under Deny it would be refused:", step.Name, step.leniency())
			p.row("", "%s", step.Message)
			label = ""
		}
	}
	if label != "" {
		p.row(label, "allowed")
	}
	for _, warning := range a.Warnings {
		p.row("Warning", "%s", warning)
	}
}

func (s Summary) String() string {
	caller, target := s.User, s.Name
	if account, isAccount := admit.Account(s.User); isAccount {
		caller = account.String()
	} else if strings.HasPrefix(s.User, admit.KubeletPrefix) {
		caller = "kubelet"
	}
	if s.Node != "" {
		caller += fmt.Sprintf(" on %q", s.Node)
	}
	if s.Namespace != "" {
		target = s.Namespace + "/" + target
	}
	return fmt.Sprintf("%s: %s %s %q", caller, s.Verb, confine.Qualified(s.Group, s.Resource), target)
}

func (r RBACStep) write(p *page, hasPolicy bool) {
	switch {
	case r.Verdict == Denied:
		p.row("RBAC", "denied: no binding allows it")
	case r.Verdict == Unknown && hasPolicy:
		p.row("RBAC", "%s, so the policy alone decides", r.Message)
	case r.Verdict == Unknown:
		p.row("RBAC", "%s", r.Message)
	default:
		p.row("RBAC", "allowed by %s, through %s", r.Binding, r.Role)
		rule := fmt.Sprintf("verbs %q, groups %q, resources %q", r.Rule.Verbs, r.Rule.APIGroups, r.Rule.Resources)
		if len(r.Rule.ResourceNames) > 0 {
			rule += fmt.Sprintf(", names %q", r.Rule.ResourceNames)
		}
		if r.Origin != "" {
			rule += " (" + r.Origin + ")"
		}
		p.row("", "%s", rule)
	}
}

func (s PolicyStep) leniency() string {
	switch s.Mode {
	case "":
		return "has no binding"
	case v1alpha1.ModeDeny:
		return "has no binding that denies this request"
	}
	return fmt.Sprintf("is in %s mode", s.Mode)
}

func (s PolicyStep) write(p *page) error {
	name, mode := "ValidatingAdmissionPolicy "+s.Name, "no binding"
	if s.AgentPolicy != "" {
		name = "NodeAgentPolicy " + s.AgentPolicy
	}
	if s.Mode != "" {
		mode = string(s.Mode) + " mode"
	}
	p.row("Policy", "%s, %s (%s)", name, mode, s.From)
	switch reason := (admit.Decision{Message: s.Message}).Reason(); {
	case s.Verdict == Unknown:
		p.row("Rule", "unknown")
	case s.Message != "":
		p.row("Rule", "%s", reason)
	case s.Rule != "":
		p.row("Rule", "allowed by %s", s.Rule)
	default:
		p.row("Rule", "every validation passes")
	}
	label := "Keys"
	for _, key := range s.OffendingKeys {
		p.row(label, "%s", audit.Key{Kind: key.Kind, Name: key.Key})
		label = ""
	}
	if s.NoEdit != "" {
		p.row("Edit", "none: %s", s.NoEdit)
	}
	if s.Edit == nil {
		return nil
	}
	return s.Edit.write(p)
}

func (e *Edit) write(p *page) error {
	node, err := confine.YAMLNode(e.Add)
	if err != nil {
		return fmt.Errorf("encoding the edit: %w", err)
	}
	text, err := confine.EncodeYAML(node)
	if err != nil {
		return fmt.Errorf("encoding the edit: %w", err)
	}
	p.row("Edit", "add to %s:", e.Path)
	for line := range strings.Lines(string(text)) {
		p.row("", "  %s", strings.TrimSuffix(line, "\n"))
	}
	if e.Caution != "" {
		p.row("Caution", "%s", e.Caution)
	}
	return nil
}
