package verify

import (
	"slices"

	"nodemoat/api/v1alpha1"
)

// Report is all that one run found.
type Report struct {
	SchemaVersion int `json:"schemaVersion"`
	// Passed is set when there is no problem and no subject fails.
	Passed   bool      `json:"passed"`
	Problems []Problem `json:"problems"`
	// Agents are those of nodemoat's sets.
	Agents []*Subject `json:"agents"`
	// Others are the accounts under policies that others wrote.
	Others []*Subject `json:"others"`
}

// Problem is a reason to fail, with the next step.
type Problem struct {
	Message string `json:"message"`
	Detail  string `json:"detail,omitempty"`
	Fix     string `json:"fix"`
}

// Subject is one account, or all kubelets, under one admission policy.
type Subject struct {
	// Name, Set and Mode are those of a NodeAgentPolicy.
	Name    string        `json:"name,omitempty"`
	Set     string        `json:"set,omitempty"`
	Mode    v1alpha1.Mode `json:"mode,omitempty"`
	Account string        `json:"serviceAccount"`
	Policy  string        `json:"policy"`
	Status  Status        `json:"status"`
	// Note is what is known of the policy without probing it.
	Note   string  `json:"note,omitempty"`
	Probes []Probe `json:"probes"`
}

// Status sums up a subject.
type Status string

const (
	// Enforced is an agent whose policy is intact, denies, and answered every probe rightly.
	Enforced Status = "enforced"
	// NotEnforced is an agent whose policy is edited, unbound, narrowed or not in Deny mode.
	NotEnforced Status = "not enforced"
	// Failed is an agent for which the server gave a wrong answer.
	Failed Status = "failed"
	// Holds is someone else's policy that refused a cross-node write and let none through.
	Holds Status = "holds"
	// DoesNotHold is someone else's policy that let one through, or that cannot apply.
	DoesNotHold Status = "does not hold"
	// Unproven means that the policy was not seen to refuse anything.
	Unproven Status = "unproven"
	// NoWrites is an agent that RBAC lets write nothing.
	NoWrites Status = "no writes"
)

// Probe is one dry run, or the reason for none.
type Probe struct {
	// Write words the request.
	Write   string  `json:"write"`
	Kind    Kind    `json:"kind"`
	Outcome Outcome `json:"outcome"`
	// Reason is the rule that refused, what masked the policy, or why nothing was probed.
	Reason string `json:"reason,omitempty"`
	// Request is the verb, resource and name, and Node the one that the caller claimed.
	Request string `json:"request,omitempty"`
	Node    string `json:"node,omitempty"`
	// Guard names the set's policy for ShadowNodes, where the probe is about that one.
	Guard string `json:"guard,omitempty"`
	// Helper is set where the probe is about a part of "nodemoat webhook".
	Helper Helper `json:"helper,omitempty"`
	// Message is the server's.
	Message string `json:"message,omitempty"`
}

// Helper is a part of "nodemoat webhook".
type Helper string

// The two parts.
const (
	Webhook    Helper = "webhook"
	Authorizer Helper = "authorizer"
)

// Kind says what the policy should do with a write.
type Kind string

// The kinds of probe.
const (
	Honest    Kind = "honest"
	Forbidden Kind = "forbidden"
)

// Outcome is what became of a probe.
type Outcome string

const (
	// Passed is an honest write that admission let in.
	Passed Outcome = "passed"
	// Refused is a forbidden write that the policy refused.
	Refused Outcome = "refused"
	// Warned is a forbidden write that the policy let in with a warning.
	Warned Outcome = "warned"
	// Blocked is an honest write that the policy refused or warned of.
	Blocked Outcome = "blocked"
	// LetThrough is a forbidden write that admission let in.
	LetThrough Outcome = "let through"
	// Masked is a write that something else refused, which says nothing of the policy.
	Masked Outcome = "masked"
	// NotProbed is a write that could not be put to the policy.
	NotProbed Outcome = "not probed"
)

func (s *Subject) with(outcomes ...Outcome) []Probe {
	return slices.DeleteFunc(slices.Clone(s.Probes), func(p Probe) bool { return !slices.Contains(outcomes, p.Outcome) })
}

func (s *Subject) has(outcomes ...Outcome) bool { return len(s.with(outcomes...)) > 0 }

// provesPolicy reports whether the subject's own policy, not the guard or the webhook, refused a write.
func (s *Subject) provesPolicy() bool {
	return slices.ContainsFunc(s.with(Refused), func(p Probe) bool { return p.Guard == "" && p.Helper == "" })
}

func (r *Report) fails(s *Subject) bool {
	switch s.Status {
	case NotEnforced, Failed:
		return true
	case DoesNotHold:
		// Where something else refuses the writes, the cluster is none the worse.
		return s.has(LetThrough, Warned)
	case Unproven:
		return s.Name != "" && !r.excuses(s)
	}
	return false
}

// excuses reports whether an unproven agent's policy was seen at work on another
// agent, or was hidden by one that holds: of two that refuse, the server names either.
func (r *Report) excuses(s *Subject) bool {
	return slices.ContainsFunc(r.Agents, func(other *Subject) bool {
		return other.Policy == s.Policy && other.Status == Enforced && other.provesPolicy()
	}) ||
		s.has(Masked) && slices.ContainsFunc(r.Others, func(other *Subject) bool { return other.Account == s.Account && other.Status == Holds })
}
