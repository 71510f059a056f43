package compat

import (
	"go/ast"
	"go/constant"
	"go/types"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// metric is as the source declares it. A running process shows a series only
// once it has something to count.
type metric struct {
	kind   string
	labels []string
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	var facts []string
	for name, m := range product(t).metrics() {
		// One line, since a further label breaks a query that joins series.
		facts = append(facts, name+"{"+strings.Join(m.labels, ",")+"} "+m.kind)
	}
	pin(t, "metrics", facts)
}

func (s source) metrics() map[string]metric {
	constructor := regexp.MustCompile(`\.New(Counter|Gauge|Histogram|Summary|Desc)(Vec|Func)?$`)
	all := map[string]metric{}
	for _, p := range s {
		for _, file := range p.Syntax {
			for node := range ast.Preorder(file) {
				call, is := node.(*ast.CallExpr)
				if !is || len(call.Args) == 0 {
					continue
				}
				kind := constructor.FindStringSubmatch(types.ExprString(call.Fun))
				if kind == nil {
					continue
				}
				m := metric{kind: strings.ToLower(strings.Replace(kind[1], "Desc", "collected", 1))}
				for _, arg := range call.Args[1:] {
					if _, isList := arg.(*ast.CompositeLit); isList {
						m.labels = slices.Sorted(slices.Values(textsIn(p.TypesInfo, arg)))
					}
				}
				for _, name := range textsIn(p.TypesInfo, call.Args[0]) {
					if strings.HasPrefix(name, "nodemoat_") {
						all[name] = m
					}
				}
			}
		}
	}
	return all
}

func textsIn(info *types.Info, root ast.Node) (texts []string) {
	ast.Inspect(root, func(node ast.Node) bool {
		expression, _ := node.(ast.Expr)
		value := info.Types[expression].Value
		if value != nil && value.Kind() == constant.String {
			texts = append(texts, constant.StringVal(value))
		}
		return value == nil
	})
	return texts
}

// showsPinnedMetrics holds what a process serves to what the source was read to declare.
func showsPinnedMetrics(t *testing.T, page string) {
	t.Helper()
	declared := product(t).metrics()
	series := regexp.MustCompile(`(?m)^(nodemoat_\w+?)(_bucket|_sum|_count)?(\{.*\})? \S+$`).FindAllStringSubmatch(page, -1)
	if len(series) == 0 {
		t.Errorf("there is no metric of nodemoat's in:\n%.1000s", page)
	}
	for _, line := range series {
		var labels []string
		for _, label := range regexp.MustCompile(`(\w+)="`).FindAllStringSubmatch(line[3], -1) {
			if label[1] != "le" {
				labels = append(labels, label[1])
			}
		}
		if m, found := declared[line[1]]; !found || !slices.Equal(labels, m.labels) {
			t.Errorf("TestMetrics does not know the series %s", line[0])
		}
	}
}
