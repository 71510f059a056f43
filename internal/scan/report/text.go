package report

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"nodemoat/internal/prose"
	"nodemoat/internal/scan/finding"
)

// TextOptions say how to print for a person.
type TextOptions struct {
	// Detail prints everything, however long.
	Detail bool
	// Width is the terminal's, or zero for a file or pipe.
	Width  int
	Colour bool
	FailOn finding.Severity
	// AllowUnknown words the last line as the exit code will be.
	AllowUnknown bool
}

// screen is the height that a report keeps to unless detail is asked for.
const screen = 48

// Text writes a report that fits a screen: in sentences where there are few
// findings, and one line to a workload where there are many.
func Text(w io.Writer, result *finding.Result, options TextOptions) error {
	t := &text{result: result, options: options}
	t.write(false)
	if !options.Detail && t.height() > screen {
		t.write(true)
	}
	_, err := io.WriteString(w, strings.Join(t.lines, "\n")+"\n")
	return err
}

type text struct {
	page
	result  *finding.Result
	options TextOptions
	// omitted is set when --detail would show more.
	omitted bool
}

func (t *text) write(brief bool) {
	t.page, t.omitted = page{width: t.options.Width, colour: t.options.Colour}, brief
	t.headline()
	t.paths()
	shown := slices.DeleteFunc(slices.Clone(t.result.Findings), func(f finding.Finding) bool {
		return !t.options.Detail && (f.Status != finding.Open || f.Accepted != nil || f.Severity == finding.Note && !f.Fails(t.options.FailOn))
	})
	t.omitted = t.omitted || len(shown) < len(t.result.Findings)
	if brief {
		t.table(shown)
	} else {
		t.sentences(shown)
	}
	t.fixes()
	t.unknowns()
	t.summary()
}

// limit cuts a list short unless detail was asked for.
func limit[T any](t *text, items []T, most int) []T {
	if t.options.Detail || len(items) <= most {
		return items
	}
	t.omitted = true
	return items[:most]
}

func (t *text) headline() {
	s := green
	if t.result.Blast.Exposed > 0 {
		s = red
	} else if len(t.result.Unknowns) > 0 {
		s = yellow
	}
	t.say(s, Headline(t.result))
}

func (t *text) paths() {
	blast := t.result.Blast
	for _, path := range limit(t, blast.Paths, 1) {
		t.blank()
		where := prose.Count(path.Count, singular(blast.Unit))
		if t.options.Detail || path.Count < blast.Total {
			where += ": " + strings.Join(path.Where, ", ") + map[bool]string{true: ", ..."}[path.Count > len(path.Where)]
		}
		title := "From " + path.From.String()
		if !t.options.Detail && len(blast.Paths) > 1 {
			title = fmt.Sprintf("One of %d paths, from %s", len(blast.Paths), path.From)
		}
		t.say(bold, fmt.Sprintf("%s (%s)", title, where))
		for i, step := range path.Steps {
			t.item(plain, fmt.Sprintf("  %d. ", i+1), step.Message)
			if t.options.Detail {
				t.grants("     ", step.Grants)
			}
		}
	}
}

func (t *text) grants(indent string, grants []finding.Grant) {
	for g, verbs := range byRule(grants) {
		t.item(plain, indent+"- ", strings.TrimSpace(fmt.Sprintf("%s %s%s: %s, %s %s", verbs, g.Resource, limitsOf(g), g.Binding, g.Role, g.Location)))
	}
}

func (t *text) sentences(findings []finding.Finding) {
	const indent = "            "
	for _, group := range finding.ByWorkload(findings) {
		t.blank()
		t.say(bold, group[0].Workload.String())
		for _, f := range group {
			label, s := f.Severity.String(), styleOf(f.Severity)
			if f.Status != finding.Open {
				label, s = string(f.Status), green
			} else if f.Accepted != nil {
				label, s = "accepted", faint
			}
			message := f.Rule + ": " + f.Message
			if f.Location != nil && !strings.Contains(message, f.Location.String()) {
				message += " (" + f.Location.String() + ")"
			}
			t.item(s, fmt.Sprintf("  %-10s", label), message)
			if t.options.Detail {
				t.grants(indent, f.Grants)
			}
			if f.Accepted != nil {
				t.item(faint, indent, fmt.Sprintf("Accepted until %s: %s", f.Accepted.Expires, f.Accepted.Reason))
			} else if f.Status == finding.Open {
				t.item(bold, indent+"Fix: ", f.Fix)
			}
		}
	}
}

func (t *text) table(findings []finding.Finding) {
	const rows, rowsForOthers, widest = 22, 5, 72
	groups := finding.ByWorkload(findings)
	split := slices.IndexFunc(groups, func(g []finding.Finding) bool { return !g[0].Workload.IsEverywhere() })
	if split < 0 {
		split = len(groups)
	}
	agents := limit(t, groups[:split], rows-min(rowsForOthers, len(groups)-split))
	others := limit(t, groups[split:], rows-len(agents))
	width := 0
	for _, group := range slices.Concat(agents, others) {
		width = min(widest, max(width, len(group[0].Workload.String())))
	}
	for _, section := range []struct {
		title string
		shown [][]finding.Finding
		total int
	}{{"On every node that they fit", agents, split}, {"Elsewhere", others, len(groups) - split}} {
		if section.total == 0 {
			continue
		}
		t.blank()
		if len(section.shown) < section.total {
			section.title += fmt.Sprintf(" (the worst %d of %d)", len(section.shown), section.total)
		}
		t.say(bold, section.title)
		for _, group := range section.shown {
			var rules []string
			for _, f := range group {
				if !slices.Contains(rules, f.Rule) {
					rules = append(rules, f.Rule)
				}
			}
			t.item(styleOf(group[0].Severity), fmt.Sprintf("  %-10s", group[0].Severity), fmt.Sprintf("%-*s  %s", width, group[0].Workload, prose.Some(rules, 3)))
		}
	}
}

func (t *text) fixes() {
	if len(t.result.Fixes) > 0 {
		t.blank()
		t.say(bold, "Fixes, by the paths that each cuts")
	}
	for i, fix := range limit(t, t.result.Fixes, 3) {
		t.item(plain, fmt.Sprintf("  %d. ", i+1), fmt.Sprintf("%s Cuts %s, and leaves %s with one.",
			fix.Action, prose.Count(fix.PathsCut, "path"), prose.Count(fix.ExposedAfter, singular(t.result.Blast.Unit))))
	}
}

func (t *text) unknowns() {
	all := t.result.OpenUnknowns()
	if t.options.Detail {
		all = t.result.Unknowns
	}
	if len(all) == 0 {
		return
	}
	t.blank()
	shown, title := limit(t, all, 3), "Not known"
	if len(shown) < len(all) {
		title += fmt.Sprintf(" (%d of %d)", len(shown), len(all))
	}
	t.say(yellow, title)
	for _, unknown := range shown {
		if unknown.Location != nil {
			unknown.Message = unknown.Location.String() + ": " + unknown.Message
		}
		t.item(plain, "  ", unknown.Message)
	}
}

func (t *text) summary() {
	counts, failing := map[string]int{}, 0
	for _, f := range t.result.Findings {
		switch {
		case f.Status != finding.Open:
			counts[string(f.Status)]++
		case f.Accepted != nil:
			counts["accepted"]++
		default:
			counts[f.Severity.String()]++
		}
		if f.Fails(t.options.FailOn) {
			failing++
		}
	}
	var parts []string
	for _, label := range []string{"critical", "high", "medium", "low", "note", "accepted", "probed", "closed"} {
		if counts[label] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", counts[label], label))
		}
	}
	if len(parts) == 0 {
		parts = []string{"none"}
	}
	t.blank()
	read := t.result.Read
	t.say(plain, fmt.Sprintf("Findings in %s (%s): %s.", prose.Count(read.Workloads, "workload"), prose.Count(read.DaemonSets, "DaemonSet"), strings.Join(parts, ", ")))
	if after := t.result.AfterConfine; after.Closes > 0 || after.Blast.Exposed < t.result.Blast.Exposed {
		effects := []string{}
		if after.Closes > 0 {
			effects = append(effects, "close "+prose.Count(after.Closes, "finding"))
		}
		if t.result.Blast.Exposed > 0 {
			effects = append(effects, "leave "+share(after.Blast)+" with a path")
		}
		t.say(plain, "`nodemoat confine --mode deny` would "+prose.List(effects)+".")
	}
	if failing == 0 && len(t.result.OpenUnknowns()) > 0 && !t.options.AllowUnknown {
		t.say(yellow, "The scan fails for what is not known; --allow-unknown accepts that.")
	}
	if t.omitted {
		t.say(faint, "--detail shows every path and finding, with its fix.")
	}
}
