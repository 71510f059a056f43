package exposure

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/prose"
)

// The most that the text shows.
const (
	shownSecrets = 40
	shownEntries = 10
	shownNames   = 3
)

// text escapes each line, since names in RBAC and the reason can be any text.
type text struct{ strings.Builder }

func (t *text) line(format string, args ...any) {
	t.WriteString(prose.Printable(fmt.Sprintf(format, args...)) + "\n")
}

// section writes nothing if it has no entry.
func section[T any](t *text, title string, entries []T, limit int, write func(T)) {
	if len(entries) == 0 {
		return
	}
	t.line("")
	t.line("%s", title)
	for _, entry := range entries[:min(len(entries), limit)] {
		write(entry)
	}
	if len(entries) > limit {
		t.line("  and %d more, which -o json lists", len(entries)-limit)
	}
}

// WriteText writes a summary with the most urgent first.
func (r Report) WriteText(w io.Writer) error {
	var t text
	t.line("Incident report for node %s", r.Node)
	if r.Reason != "" {
		t.line("Reason: %s", r.Reason)
	}
	if e := r.Exposure; e == nil {
		t.line("What the node could read is not recorded, and so is unknown.")
	} else {
		t.line("Recorded at %s, from %s.", e.Time.UTC().Format(time.RFC3339), prose.Count(int(e.Pods), "pod"))
		t.exposure(e)
	}
	t.line("")
	for _, warning := range r.Warnings {
		for sentence := range strings.SplitAfterSeq(warning, ". ") {
			t.line("%s", strings.TrimSpace(sentence))
		}
	}
	_, err := io.WriteString(w, t.String())
	return err
}

func (t *text) exposure(e *v1alpha1.Exposure) {
	section(t, "Tokens that are bound to no node, and so still work. Delete their Secrets:", e.UnboundTokens, shownEntries, func(token v1alpha1.UnboundToken) {
		holds := "holds"
		if token.Inferred {
			holds = "by its name probably holds"
		}
		t.line("  %s/%s %s a token of %s (through %s)", token.Namespace, token.Secret, holds, token.Account, token.Via)
	})
	t.accounts(e, "Rights that the quarantine does not stop. Remove the bindings, and rotate the Secrets that they reach:", true)
	section(t, fmt.Sprintf("Rotate %s, minding the warning about watches below:", prose.Count(len(e.Secrets), "Secret")), e.Secrets, shownSecrets, func(s v1alpha1.ExposedSecret) {
		t.line("  %s/%s (%s)", s.Namespace, s.Name, s.Via)
	})
	t.accounts(e, "Rights that the quarantine stops. Search the audit log for earlier use, since what was made then still works:", false)

	var others []string
	for _, a := range e.Accounts {
		if len(a.Reach) == 0 {
			others = append(others, nameOf(a))
		}
	}
	if len(others) > 0 || len(e.Secrets) == 0 {
		t.line("")
	}
	if len(e.Secrets) == 0 {
		t.line("No pod, volume or NodeConfig of the node was found to name a Secret.")
	}
	if len(others) > 0 {
		t.line("No such right was found for %s.", prose.Some(others, shownEntries))
	}
	section(t, "Unknown:", append(omissions(e.Omitted), e.Unknowns...), shownEntries, func(unknown string) { t.line("  %s", unknown) })
}

// accounts writes the powers that still work, or those that do not.
func (t *text) accounts(e *v1alpha1.Exposure, title string, working bool) {
	var blocks [][]string
	all := powers()
	for _, a := range e.Accounts {
		block := []string{fmt.Sprintf("%s (%s) can", nameOf(a), describeAccess(a))}
		for _, p := range all {
			if r := find(a.Reach, p.name); len(r.Scopes) > 0 && (p.unheld || a.Unbound) == working {
				block = append(block, fmt.Sprintf("  %s: %s, by %s", p.words, describeScopes(r), some(r.Bindings, r.OmittedBindings)))
			}
		}
		if len(block) > 1 {
			blocks = append(blocks, block)
		}
	}
	section(t, title, blocks, shownEntries, func(block []string) {
		for _, line := range block {
			t.line("  %s", line)
		}
	})
}

func describeAccess(a v1alpha1.ExposedAccount) string {
	switch {
	case a.Unbound:
		return "a token above"
	case a.Access == v1alpha1.AccessMounted:
		return "a pod's token, valid until the pod is deleted"
	case a.Access == v1alpha1.AccessRequestable:
		return "no token is mounted, but before 1.33 the kubelet could ask for one"
	default:
		return "the kubelet's certificate"
	}
}

func describeScopes(r v1alpha1.Reach) string {
	if slices.Contains(r.Scopes, anything) || slices.Contains(r.Scopes, anything+"/"+anything) {
		return "any"
	}
	return some(r.Scopes, r.OmittedScopes)
}

func some(items []string, omitted int32) string {
	if shown := min(len(items), shownNames); omitted > 0 {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown+int(omitted))
	}
	return prose.Some(items, shownNames)
}

func omissions(o v1alpha1.Omitted) []string {
	var cut []string
	for i, count := range []int32{o.Secrets, o.Accounts, o.UnboundTokens, o.Unknowns} {
		if count > 0 {
			cut = append(cut, prose.Count(int(count), []string{"more Secret", "more account", "more token", "more unknown"}[i]))
		}
	}
	if len(cut) == 0 {
		return nil
	}
	return []string{"The record had no room for " + prose.List(cut) + "."}
}
