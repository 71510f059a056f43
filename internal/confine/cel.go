package confine

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"nodemoat/internal/admit"
)

// The CEL in this package is the same for every set, and sets differ only in their
// data. It must stay within what Kubernetes 1.30 accepts. Installed
// policies are recognised by compiling their source again, so any change to it
// needs a new Format.

// The rules, as they start a denial.
const (
	RuleNoNodeClaim = "no-node-claim"
	RuleNewPod      = "new-pod"
	RuleUnlisted    = "unlisted"
	RuleOwnNode     = "own-node"
	RuleOwnToken    = "own-token"
	RuleTooManyKeys = "too-many-keys"
	RuleOwnKeys     = "own-keys"
)

// Comparing keys takes the server quadratic time, so a larger object is refused
// unread. Lists cost more than maps.
const (
	MaxMapKeys   = 10000
	MaxListItems = 500
)

// maxFieldDepth is how deep a NodeTie's field may lie.
const maxFieldDepth = 4

// variable reads "$name" as another variable, and drops the expression's indentation.
func variable(name, expression string) admissionv1.Variable {
	return admissionv1.Variable{Name: name, Expression: expand(expression)}
}

func expand(expression string) string {
	return strings.NewReplacer("'$'", "'$'", "$", "variables.", "\t", "").Replace(expression)
}

func agentVariables() []admissionv1.Variable {
	return slices.Concat(requestVariables(), ruleVariables(), changeVariables(), refusalVariables(), []admissionv1.Variable{
		variable("brokenRule", `$node == '' ? '`+RuleNoNodeClaim+`' :
			$isNewPod ? '`+RuleNewPod+`' :
			size($own) == 0 ? ($isToken ? '`+RuleOwnToken+`' : size($listed) == 0 ? '`+RuleUnlisted+`' : '`+RuleOwnNode+`') :
			$own.exists(r, has(r.whole)) ? '' :
			$tooLarge ? '`+RuleTooManyKeys+`' :
			size($unlistedKeys) > 0 ? '`+RuleOwnKeys+`' : ''`),
		variable("offenders", `$unlistedKeys`),
	}, namingVariables(), []admissionv1.Variable{
		variable("why", `$brokenRule == '`+RuleNoNodeClaim+`' ? 'its token names no node; use the token of a pod' :
			$brokenRule == '`+RuleNewPod+`' ? 'a new pod or container would hand the node new Secrets' :
			$brokenRule == '`+RuleOwnToken+`' ? 'it may mint a token only for its own pod, or an unbound one for an account under tokens in NodeAgentPolicy ' + $agent :
			$brokenRule == '`+RuleUnlisted+`' ? 'NodeAgentPolicy ' + $agent + ' does not list this request' :
			`+whyNotOwn()),
	})
}

// whyNotOwn words the rules that agents and kubelets share.
func whyNotOwn() string {
	return `$brokenRule == '` + RuleOwnNode + `' ? ($objectNode in ['', $node] ? 'it is not this node\'s own' : 'it belongs to node ' + strings.quote($objectNode)) :
		$brokenRule == '` + RuleTooManyKeys + `' ? '` + fmt.Sprintf("it has a map of over %d keys or a list of over %d items", MaxMapKeys, MaxListItems) + `' :
		'NodeAgentPolicy ' + $agent + ' does not list ' + $offenderList`
}

// claimedNode is the node that the caller's token names.
const claimedNode = `request.userInfo.?extra[?'` + admit.NodeClaim + `'][?0].orValue('')`

func requestVariables() []admissionv1.Variable {
	return []admissionv1.Variable{
		variable("node", claimedNode),
		variable("subresource", `request.?subResource.orValue('') == '' ? '' : '/' + request.subResource`),
		variable("resource", `request.resource.resource + $subresource`),
		variable("isNode", `request.resource.group == '' && request.resource.resource == 'nodes'`),
		variable("isPod", `request.resource.group == '' && request.resource.resource == 'pods'`),
		variable("isToken", `request.resource.group == '' && $resource == '`+TokenResource+`'`),
		variable("isNewPod", `request.resource.group == '' && ($resource in `+listLiteral(NewPodResources())+` ||
			$resource == 'pods' && request.operation == 'CREATE')`),
		variable("newObject", `dyn(object)`),
		variable("oldObject", `dyn(oldObject)`),
		variable("objects", `[dyn(oldObject), dyn(object)].filter(o, o != null)`),
		variable("inNamespace", `request.?namespace.orValue('')`),
		// The request has no name in a deletecollection.
		variable("name", `request.?name.orValue('') != '' ? request.name :
			size($objects) > 0 ? string($objects[0].?metadata.?name.orValue('')) : ''`),
	}
}

// fieldIsNode tests the field that row r names in object o.
func fieldIsNode() string {
	path, choices := "o", ""
	for depth := 1; depth < maxFieldDepth; depth++ {
		path += fmt.Sprintf("[?r.nodeField[%d]]", depth-1)
		choices += fmt.Sprintf("size(r.nodeField) == %d ? %s :\n", depth, path)
	}
	return fmt.Sprintf("(%s%s[?r.nodeField[%d]]).orValue('') == $node", choices, path, maxFieldDepth-1)
}

// ruleVariables narrow the agent's rows to those about this request, and then
// to those under which the object is this node's.
func ruleVariables() []admissionv1.Variable {
	return []admissionv1.Variable{
		variable("listed", `$rows.filter(r, r.group[0] in [request.resource.group, '*'] &&
			($resource in r.resources || '*' in r.resources && !($isNode || $isPod || $isToken || $isNewPod)) &&
			(!has(r.operations) || request.operation in r.operations) &&
			(!has(r.inNamespace) || $inNamespace in r.inNamespace) &&
			(!has(r.names) && !('names`+prefixColumn+`' in r) || $name in r.?names.orValue([]) ||
			r[?'names`+prefixColumn+`'].orValue([]).exists(p, $name.startsWith(p))))`),
		// An unbound token's reference is null, not absent.
		variable("boundTo", `type($newObject.?spec.?boundObjectRef.orValue(0)) == map ? $newObject.spec.boundObjectRef : {}`),
		variable("boundToOwnPod", `$boundTo.?kind.orValue('') == 'Pod' &&
			$boundTo.?name.orValue('') in request.userInfo.extra[?'`+admit.PodClaim+`'].orValue([])`),
		variable("own", `$listed.filter(r,
			(!has(r.nodeName) || $name == r.nodeName[0] + $node + r.nodeName[1]) &&
			(!has(r.nodeLabel) || size($objects) > 0 && $objects.all(o, o.?metadata.?labels[?r.nodeLabel[0]].orValue('') == $node)) &&
			(!has(r.nodeField) || size($objects) > 0 && $objects.all(o, `+fieldIsNode()+`)) &&
			(!has(r.boundTo) || (r.boundTo[0] == 'Pod' ? $boundToOwnPod : size($boundTo) == 0)))`),
	}
}

// isReserved tests whether key k is out of the reach of wildcards.
func isReserved(kind KeyKind) string {
	switch kind {
	case Conditions:
		return "($isNode && k in " + listLiteral(KubeletNodeConditions()) + " ||\n$isPod && k in " + listLiteral(KubeletPodConditions()) + ")"
	case Fields:
		return "(k == '" + ownerField + "')"
	default:
		return "k.matches(r'" + reservedKeys.String() + "')"
	}
}

// rowLists tests whether row r lists key k.
func rowLists(kind KeyKind) string {
	return fmt.Sprintf(`k in r.?%[1]s.orValue([]) ||
		r[?'%[1]s%[2]s'].orValue([]).exists(p, k.startsWith(p) && (p.contains('/') || !%[4]s)) ||
		r[?'%[1]s%[3]s'].orValue([]).exists(s, (k + '%[5]s').contains(s) && !%[4]s)`,
		kind, prefixColumn, subdomainColumn, isReserved(kind), endOfKey)
}

// refusalVariables find the changed keys that no row of the caller lists.
func refusalVariables() []admissionv1.Variable {
	var variables []admissionv1.Variable
	var offenders []string
	for _, kind := range KeyKinds() {
		variables = append(variables, variable(refused(kind), "$"+changed(kind)+".filter(k, !$own.exists(r, "+rowLists(kind)+"))"))
		offenders = append(offenders, fmt.Sprintf("$%s.map(k, '%s ' + strings.quote(k))", refused(kind), kind.Noun()))
	}
	return append(variables, variable("unlistedKeys", strings.Join(offenders, " +\n")))
}

// namingVariables word the variable "offenders", and the object's node.
func namingVariables() []admissionv1.Variable {
	return []admissionv1.Variable{
		// Maps have no order and 1.30 has no sort, so the first ten are found by rank.
		variable("firstOffenders", `size($offenders) > 100 ? [$offenders.min()] :
			$offenders.filter(k, size($offenders.filter(j, j < k)) < 10)`),
		variable("namedOffenders", `[0, 1, 2, 3, 4, 5, 6, 7, 8, 9].map(i,
			$firstOffenders.filter(k, size($firstOffenders.filter(j, j < k)) == i)).filter(l, size(l) > 0).map(l, l[0])`),
		variable("offenderList", `$namedOffenders.join(', ') +
			(size($offenders) > size($firstOffenders) ? ' and ' + string(size($offenders) - size($firstOffenders)) + ' more' : '')`),
		variable("objectNode", `size($objects) > 0 && type($objects[0].?spec.orValue(0)) == map &&
			type($objects[0].spec.?nodeName.orValue(0)) == string ? string($objects[0].spec.nodeName) : ''`),
	}
}

// validation is the only one, so that a request gets one warning and one audit entry.
func validation() admissionv1.Validation {
	return admissionv1.Validation{
		Expression: expand(`$brokenRule == ''`),
		Reason:     ptr.To(metav1.StatusReasonForbidden),
		Message:    "the agent's NodeAgentPolicy does not allow this request",
		// The server evaluates a message even when the request passes.
		MessageExpression: expand(`$brokenRule == '' ? '' : $brokenRule + ': ' + $agent +
			($node == '' ? '' : ' on ' + strings.quote($node)) + ' may not ' + request.operation.lowerAscii() + ' ' +
			request.resource.resource + (request.resource.group == '' ? '' : '.' + request.resource.group) + $subresource + ' ' +
			strings.quote(($inNamespace == '' ? '' : $inNamespace + '/') + $name) + ': ' + $why`),
	}
}
