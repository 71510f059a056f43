package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"nodemoat/internal/confine"
	"nodemoat/internal/prose"
	"nodemoat/internal/scan/finding"
)

// view is a result, arranged for the HTML template.
type view struct {
	*finding.Result
	Headline, Lede string
	// Tone is "bad", "unsure" or "good".
	Tone string
	// Unit is "node" or "placement class".
	Unit      string
	IsOffline bool
	States    []state
	// Legend is set for the kinds of line that the pictures use.
	Legend    map[string]bool
	FixRows   shortList[fixRow]
	PathRows  shortList[pathRow]
	LaterRows []pathRow
	Gaps      shortList[finding.Unknown]
	Rows      []findingRow
	Filters   []filter
}

// state is the cluster today, or after confine.
type state struct {
	ID, Title string
	Blast     finding.Blast
	Open      int
	Tallies   []tally
	Picture   *picture
}

// tally is one segment of a bar, in percent of its length.
type tally struct {
	Severity finding.Severity
	Count    int
	X, Width string
}

// shortList shows its head, and folds the rest away.
type shortList[T any] struct{ Head, Rest []T }

func shorten[T any](items []T, head int) shortList[T] {
	// Folding one item away saves nothing.
	if len(items) <= head+1 {
		head = len(items)
	}
	return shortList[T]{items[:head], items[head:]}
}

type fixRow struct {
	finding.Fix
	Rank, Of    int
	Share, Left string
}

type pathRow struct {
	finding.Path
	Reach, Places string
	// Fate says what confine does to it.
	Fate            string
	IsCut, IsOpened bool
	Moves           []moveRow
}

type moveRow struct {
	finding.Step
	Rights []rightRow
}

type findingRow struct {
	*finding.Finding
	Title, State string
	Rights       []rightRow
}

// rightRow is the verbs that one rule gives on one resource.
type rightRow struct {
	What, Through string
	At            *finding.Location
}

type filter struct {
	Name, Label string
	Options     []option
}

type option struct {
	Value string
	Count int
}

func newView(result *finding.Result, rules []finding.Rule) *view {
	v := &view{
		Result: result, Headline: Headline(result), Lede: lede(result), Tone: "good",
		Unit: singular(result.Blast.Unit), IsOffline: result.Blast.Unit == finding.Classes, Gaps: shorten(result.Unknowns, 5),
	}
	if result.Blast.Exposed > 0 {
		v.Tone = "bad"
	} else if len(result.Unknowns) > 0 || slices.ContainsFunc(result.Findings, func(f finding.Finding) bool { return f.Fails(finding.High) }) {
		v.Tone = "unsure"
	}
	v.addStates()
	v.addFixes()
	v.addPaths()
	v.addFindings(rules)
	return v
}

func lede(result *finding.Result) string {
	now, after := result.Blast, result.AfterConfine
	isReaching := slices.ContainsFunc(agentsOf(result), func(a *agent) bool { return a.today.isOpen() })
	var sentences []string
	switch {
	case now.Exposed > 0:
		sentences = append(sentences, "Whoever takes over such a node can use the credentials on it to take over the whole cluster.")
	case isReaching:
		sentences = append(sentences, "Credentials on the nodes still reach beyond them, as the picture shows.")
	default:
		sentences = append(sentences, "No credential on a node was found to reach beyond it.")
	}
	var effects []string
	if cut := weight(now) - weight(after.Blast); cut > 0 && after.Blast.Exposed == 0 {
		effects = append(effects, "cut every path")
	} else if cut > 0 {
		effects = append(effects, fmt.Sprintf("cut %d of %s", cut, prose.Count(weight(now), "path")))
	}
	if after.Closes > 0 {
		effects = append(effects, "close "+prose.Count(after.Closes, "finding"))
	}
	const confining = "Confining each agent to its own node would "
	switch {
	case len(effects) > 0 && after.Blast.Exposed > 0:
		sentences = append(sentences, confining+prose.List(effects)+", but leave "+share(after.Blast)+" exposed.")
	case len(effects) > 0:
		sentences = append(sentences, confining+prose.List(effects)+".")
	case isReaching:
		sentences = append(sentences, confining+"not be enough; each finding says what would.")
	}
	if len(result.Unknowns) > 0 {
		sentences = append(sentences, "The scan could not see everything, so there may be more.")
	}
	return strings.Join(sentences, " ")
}

// weight counts each path once for each node that it starts on, as fixes do.
func weight(blast finding.Blast) int {
	total := 0
	for _, path := range blast.Paths {
		total += path.Count
	}
	return total
}

func percent(part, whole int) string {
	return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(max(whole, 1)))
}

func (v *view) addStates() {
	v.States = []state{{ID: "today", Title: "Today", Blast: v.Blast}, {ID: "after", Title: "After confine", Blast: v.AfterConfine.Blast}}
	agents := agentsOf(v.Result)
	v.Legend = map[string]bool{}
	for i := range v.States {
		s, isAfter := &v.States[i], i == 1
		counts := map[finding.Severity]int{}
		for _, f := range v.Findings {
			if f.Status == finding.Open && (!isAfter || !f.ClosesWithConfine) {
				counts[f.Severity]++
				s.Open++
			}
		}
		// Both bars have today's scale, so that the second is seen to be shorter.
		before, scale := 0, v.States[0].Open
		for _, severity := range slices.Backward(slices.Sorted(maps.Keys(counts))) {
			s.Tallies = append(s.Tallies, tally{severity, counts[severity], percent(before, scale), percent(counts[severity], scale)})
			before += counts[severity]
		}
		if len(agents) > 0 {
			s.Picture = draw(agents, v.Node, isAfter)
			for _, line := range s.Picture.Lines {
				v.Legend[line.Class] = true
			}
		}
	}
}

// Share is the length of the bar of exposed nodes.
func (s state) Share() string { return percent(s.Blast.Exposed, s.Blast.Total) }

func (v *view) addFixes() {
	total := weight(v.Blast)
	var rows []fixRow
	for i, fix := range v.Fixes {
		rows = append(rows, fixRow{fix, i + 1, total, percent(fix.PathsCut, total), prose.Count(fix.ExposedAfter, v.Unit)})
	}
	v.FixRows = shorten(rows, 5)
}

func (v *view) addPaths() {
	route := func(path finding.Path) string {
		text := path.From.String()
		for _, step := range path.Steps {
			text += "\n" + step.Message
		}
		return text
	}
	starts, later, today := map[finding.Object]bool{}, map[string]bool{}, map[string]bool{}
	for _, path := range v.AfterConfine.Blast.Paths {
		starts[path.From], later[route(path)] = true, true
	}
	var rows []pathRow
	for i, path := range v.Blast.Paths {
		row := v.pathRow(path)
		row.IsOpened, today[route(path)] = i == 0, true
		switch {
		case later[route(path)]:
			row.Fate = "stays after confine"
		case starts[path.From]:
			row.Fate = "has a detour after confine"
		default:
			row.Fate, row.IsCut = "cut by confine", true
		}
		rows = append(rows, row)
	}
	v.PathRows = shorten(rows, 6)
	for _, path := range v.AfterConfine.Blast.Paths {
		if !today[route(path)] {
			v.LaterRows = append(v.LaterRows, v.pathRow(path))
		}
	}
}

func (v *view) pathRow(path finding.Path) pathRow {
	row := pathRow{Path: path, Reach: prose.Count(path.Count, v.Unit), Places: prose.List(path.Where)}
	if more := path.Count - len(path.Where); more > 0 {
		row.Places = fmt.Sprintf("%s and %d more", strings.Join(path.Where, ", "), more)
	}
	for _, step := range path.Steps {
		row.Moves = append(row.Moves, moveRow{step, rightRows(step.Grants)})
	}
	return row
}

func rightRows(grants []finding.Grant) []rightRow {
	var rows []rightRow
	for g, verbs := range byRule(grants) {
		rows = append(rows, rightRow{verbs + " " + confine.Qualified(g.Group, g.Resource) + limitsOf(g), g.Binding + ", " + g.Role, g.Location})
	}
	return rows
}

func (v *view) addFindings(rules []finding.Rule) {
	titles := map[string]string{}
	for _, rule := range rules {
		titles[rule.ID] = rule.Title
	}
	severities, states, ids := map[string]int{}, map[string]int{}, map[string]int{}
	for i := range v.Findings {
		f := &v.Findings[i]
		row := findingRow{f, cmp.Or(titles[f.Rule], f.Rule), string(f.Status), rightRows(f.Grants)}
		if f.Status == finding.Open && f.Accepted != nil {
			row.State = "accepted"
		}
		severities[f.Severity.String()]++
		states[row.State]++
		ids[f.Rule]++
		v.Rows = append(v.Rows, row)
	}
	options := func(counts map[string]int, order []string) (all []option) {
		for _, value := range order {
			if counts[value] > 0 {
				all = append(all, option{value, counts[value]})
			}
		}
		return all
	}
	worstFirst := finding.SeverityNames()
	slices.Reverse(worstFirst)
	v.Filters = []filter{
		{"severity", "Severity", options(severities, worstFirst)},
		{"status", "Status", options(states, []string{"open", "accepted", "probed", "closed"})},
		{"rule", "Rule", options(ids, slices.Sorted(maps.Keys(ids)))},
	}
}
