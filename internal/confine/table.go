package confine

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"nodemoat/api/v1alpha1"
)

// A row is one allowance, as data for the fixed CEL in cel.go. Users' text
// reaches the CEL only as string literals in rows.
type row map[string][]string

const (
	prefixColumn    = ":prefix"
	subdomainColumn = ":subdomain"
	// endOfKey is appended to a key before a subdomain pattern is looked for in it.
	endOfKey = "$"
	// NodePlaceholder stands for the node's name in an object's name.
	NodePlaceholder = "{node}"
)

func (r row) add(column string, values ...string) row {
	if len(values) > 0 {
		r[column] = append(r[column], values...)
	}
	return r
}

// whole lets through any request that the row's other columns match.
func (r row) whole() row { return r.add("whole", "true") }

func (r row) keys(rule v1alpha1.NodeRule) row {
	rule.Fields = expandSections(rule.Fields)
	if rule.Cordon {
		rule.Fields = append(rule.Fields, CordonField)
	}
	for _, kind := range KeyKinds() {
		r.addPatterns(string(kind), *kind.Of(&rule))
	}
	return r.add("operations", "UPDATE")
}

func (r row) tie(tie v1alpha1.NodeTie) row {
	if before, after, found := strings.Cut(tie.Name, NodePlaceholder); found {
		r.add("nodeName", before, after)
	}
	if tie.Field != "" {
		r.add("nodeField", strings.Split(tie.Field, ".")...)
	}
	if tie.Label != "" {
		r.add("nodeLabel", tie.Label)
	}
	return r
}

func coreRow(resources ...string) row {
	return resourceRow(v1alpha1.Resources{Resources: resources})
}

func resourceRow(match v1alpha1.Resources) row {
	r := row{}.add("group", match.Group).add("resources", match.Resources...)
	if match.Namespace != "" {
		r.add("inNamespace", match.Namespace)
	}
	return r
}

func tokenRow(account v1alpha1.AccountReference, boundTo string) row {
	return coreRow(TokenResource).add("inNamespace", account.Namespace).add("names", account.Name).add("boundTo", boundTo).whole()
}

func rowsOf(policy *v1alpha1.NodeAgentPolicy) []row {
	spec := &policy.Spec
	var rows []row
	if spec.Node != nil {
		rows = append(rows, coreRow(NodeResources()...).tie(v1alpha1.NodeTie{Name: NodePlaceholder}).keys(*spec.Node))
	}
	if pods := spec.Pods; pods != nil {
		onNode := v1alpha1.NodeTie{Field: NodeNameField}
		rows = append(rows, coreRow(PodResources()...).tie(onNode).keys(v1alpha1.NodeRule{Keys: pods.Keys}))
		if pods.Delete {
			rows = append(rows, coreRow("pods").tie(onNode).add("operations", "DELETE").whole())
		}
		if pods.Evict {
			rows = append(rows, coreRow(EvictResource).whole())
		}
		if pods.Exec {
			rows = append(rows, coreRow(ExecResources()...).whole())
		}
	}
	if slices.Contains(HeldReads(policy), NodeProxyResource) {
		rows = append(rows, coreRow(NodeProxyResource).tie(v1alpha1.NodeTie{Name: NodePlaceholder}).whole())
	}
	for _, rule := range spec.Objects {
		rows = append(rows, resourceRow(rule.Resources).tie(rule.Node).whole())
	}
	for _, rule := range spec.Shared {
		r := resourceRow(rule.Resources)
		r.addPatterns("names", rule.Names)
		if HasKeys(rule.Keys) {
			r.keys(v1alpha1.NodeRule{Keys: rule.Keys})
		} else {
			r.whole()
		}
		rows = append(rows, r)
	}
	if hasLease(policy) {
		rows = append(rows, resourceRow(v1alpha1.Resources{Group: leaseGroup, Resources: []string{leases}, Namespace: spec.ServiceAccount.Namespace}).
			tie(v1alpha1.NodeTie{Name: policy.Name + "." + NodePlaceholder}).whole())
	}
	rows = append(rows, tokenRow(*spec.ServiceAccount, "Pod"))
	for _, account := range spec.Tokens {
		rows = append(rows, tokenRow(account, ""))
	}
	for _, rule := range spec.Unconfined {
		rows = append(rows, resourceRow(rule.Resources).whole())
	}
	return rows
}

func (r row) literal() string {
	var columns []string
	for _, column := range slices.Sorted(maps.Keys(r)) {
		values := r[column]
		// In these two the order has a meaning.
		if column != "nodeName" && column != "nodeField" {
			values = slices.Compact(slices.Sorted(slices.Values(values)))
		}
		columns = append(columns, stringLiteral(column)+": "+listLiteral(values))
	}
	return "{" + strings.Join(columns, ", ") + "}"
}

func rowsLiteral(rows []row) string {
	literals := make([]string, len(rows))
	for i, r := range rows {
		literals[i] = r.literal()
	}
	return "[\n    " + strings.Join(literals, ",\n    ") + "]"
}

// stringLiteral relies on CEL reading every escape that Go writes. Single quotes
// take less room in the copy that kubectl keeps as JSON.
func stringLiteral(text string) string {
	quoted := strconv.QuoteToASCII(text)
	return "'" + strings.ReplaceAll(quoted[1:len(quoted)-1], "'", `\'`) + "'"
}

func listLiteral(values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = stringLiteral(value)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}
