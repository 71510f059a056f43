// Package finding holds what a scan produces. Its JSON form is a public format.
package finding

import "nodemoat/internal/snapshot"

// Finding is one thing that a rule found on one object.
type Finding struct {
	Rule     string   `json:"rule"`
	Severity Severity `json:"severity"`
	Status   Status   `json:"status"`
	// Workload is the object that the finding is about; for some rules a role,
	// a binding or a policy.
	Workload Object `json:"workload"`
	// Part tells apart the findings of one rule on one object, such as a
	// container's name. It stays the same when the file is edited elsewhere.
	Part     string    `json:"part,omitempty"`
	Message  string    `json:"message"`
	Fix      string    `json:"fix"`
	Location *Location `json:"location,omitempty"`
	Grants   []Grant   `json:"grants"`
	// Policy names the admission policy that refuses some or all of the grants.
	Policy string `json:"policy,omitempty"`
	// ClosesWithConfine is set on an open finding that enforcing confine's policies would close.
	ClosesWithConfine bool `json:"closesWithConfine,omitempty"`
	// WayRound is set when that policy refuses the grants and the node can get past it.
	WayRound string `json:"wayRound,omitempty"`
	// Unheld says in a few words why admission and the webhook leave an open right open.
	Unheld string `json:"-"`
	// Accepted is set when a baseline entry covers the finding.
	Accepted *Acceptance `json:"accepted,omitempty"`
	// BeyondBaseline says what the finding has gained since a baseline entry accepted it.
	BeyondBaseline []string `json:"beyondBaseline,omitempty"`
}

// Object names an API object. Namespace is empty for a cluster-scoped one.
type Object struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Of names a workload.
func Of(w *snapshot.Workload) Object {
	return Object{Kind: w.Kind, Namespace: w.Namespace, Name: w.Name}
}

// KubeletKind is the Kind of the Object that stands for kubelets.
const KubeletKind = "Kubelet"

// IsEverywhere reports whether the object's credentials are on every node that it fits.
func (o Object) IsEverywhere() bool { return o.Kind == "DaemonSet" || o.Kind == KubeletKind }

// String is "Kind namespace/name" or "Kind name".
func (o Object) String() string {
	if o.Namespace == "" {
		return o.Kind + " " + o.Name
	}
	return o.Kind + " " + o.Namespace + "/" + o.Name
}

// Grant is one concrete verb on one concrete resource. An empty Namespace or
// Names means all.
type Grant struct {
	ServiceAccount string   `json:"serviceAccount"`
	Verb           string   `json:"verb"`
	Group          string   `json:"group"`
	Resource       string   `json:"resource"`
	Namespace      string   `json:"namespace"`
	Names          []string `json:"names"`
	Binding        string   `json:"binding"`
	Role           string   `json:"role"`
	// Location is that of the rule, BindingLocation that of the binding.
	Location        *Location `json:"location,omitempty"`
	BindingLocation *Location `json:"bindingLocation,omitempty"`
}

// Acceptance is why, and until which day (YYYY-MM-DD), a finding is tolerated.
type Acceptance struct {
	Reason  string `json:"reason"`
	Expires string `json:"expires"`
}

// Unknown is something that the scan could not see.
type Unknown struct {
	Message  string    `json:"message"`
	Location *Location `json:"location,omitempty"`
	// Accepted is set when a baseline entry covers the unknown.
	Accepted *Acceptance `json:"accepted,omitempty"`
}

// Location is a place in an input file.
type Location struct {
	File     string `json:"file"`
	Line     int    `json:"line,omitempty"`
	Template string `json:"template,omitempty"`
}

// At is nil for an object that came from no file.
func At(o snapshot.Origin) *Location {
	if o.File == "" {
		return nil
	}
	return &Location{File: o.File, Line: o.Line, Template: o.Template}
}

// String is "file:line", or empty for no location.
func (l *Location) String() string {
	if l == nil {
		return ""
	}
	return snapshot.Origin{File: l.File, Line: l.Line}.String()
}

// ByWorkload groups findings, keeping the order of each workload's first.
func ByWorkload(findings []Finding) [][]Finding {
	var groups [][]Finding
	index := map[Object]int{}
	for _, f := range findings {
		i, found := index[f.Workload]
		if !found {
			i, groups = len(groups), append(groups, nil)
			index[f.Workload] = i
		}
		groups[i] = append(groups[i], f)
	}
	return groups
}
