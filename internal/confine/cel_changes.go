package confine

import (
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
)

// sides declares newName and oldName, with "@" in the expression standing for "new" or "old".
func sides(name, expression string) []admissionv1.Variable {
	return []admissionv1.Variable{
		variable("new"+name, strings.ReplaceAll(expression, "@", "new")),
		variable("old"+name, strings.ReplaceAll(expression, "@", "old")),
	}
}

// fieldChanges lists the keys that differ between the sides of a small map, but
// for those that skip, an expression in k, is true of.
func fieldChanges(name, skip string) string {
	return strings.NewReplacer("NEW", "$new"+name, "OLD", "$old"+name).Replace(
		`(NEW.filter(k, !(` + skip + `) && !(k in OLD && OLD[k] == NEW[k])) +
		OLD.filter(k, !(k in NEW) && !(` + skip + `)))`)
}

// mapChanges does the same for a map of text, which may be large. It is the
// costliest part of an honest write: the one-item lists bind the sides to local
// names, which are quicker than variables, and the sizes show whether any key
// was removed without a second pass.
func mapChanges(newMap, oldMap string) string {
	return `(` + newMap + ` == ` + oldMap + ` ? [] :
		[` + newMap + `].map(n, [` + oldMap + `].map(o, [n.filter(k, o[?k].orValue(0) != n[k])].map(d,
		size(n) - size(d.filter(k, !(k in o))) == size(o) ? d : d + o.filter(k, !(k in n)))))[0][0][0])`
}

func keyChanges(name string) string { return mapChanges("$new"+name, "$old"+name) }

// serverMetadata are the fields that the server changes on any write.
func serverMetadata() []string { return []string{"managedFields", "resourceVersion", "generation"} }

// listChanges lists the key, an expression in i, of each item that is on one side only.
func listChanges(name, key string) string {
	return strings.NewReplacer("NEW", "$new"+name, "OLD", "$old"+name).Replace(
		`(NEW.filter(i, !(i in OLD)) + OLD.filter(i, !(i in NEW))).map(i, ` + key + `)`)
}

func unlessEqual(name, changes string) string {
	return "($new" + name + " == $old" + name + " ? [] :\n" + changes + ")"
}

// changeVariables compare the objects of an update part by part, so that a
// field unknown today shows as a change too.
func changeVariables() []admissionv1.Variable {
	const sectionsAreMaps = `type($newObject[?k].orValue({})) == map && type($oldObject[?k].orValue({})) == map`
	const conditionsAreLists = `type($newStatus.?conditions.orValue([])) == list && type($oldStatus.?conditions.orValue([])) == list`
	return slices.Concat(
		sides("Metadata", `$@Object.?metadata.orValue({})`),
		sides("Spec", `type($@Object.?spec.orValue(0)) == map ? $@Object.spec : {}`),
		sides("Status", `type($@Object.?status.orValue(0)) == map ? $@Object.status : {}`),
		sides("Labels", `$@Metadata.?labels.orValue({})`),
		sides("Annotations", `$@Metadata.?annotations.orValue({})`),
		sides("Finalizers", `$@Metadata.?finalizers.orValue([])`),
		sides("Taints", `$isNode ? $@Spec.?taints.orValue([]) : []`),
		sides("Conditions", `type($@Status.?conditions.orValue(0)) == list ? $@Status.conditions : []`),
		sides("Capacity", `$isNode ? $@Status.?capacity.orValue({}) : {}`),
		sides("Allocatable", `$isNode ? $@Status.?allocatable.orValue({}) : {}`),
		[]admissionv1.Variable{
			variable("tooLarge", anyLarger(MaxMapKeys, "Object", "Spec", "Status", "Labels", "Annotations", "Capacity", "Allocatable")+
				" ||\n"+anyLarger(MaxListItems, "Finalizers", "Taints", "Conditions")),
			variable(changed(Labels), keyChanges("Labels")),
			variable(changed(Annotations), keyChanges("Annotations")),
			variable(changed(Finalizers), unlessEqual("Finalizers", listChanges("Finalizers", "i"))),
			variable(changed(Taints), unlessEqual("Taints", listChanges("Taints", "i.key"))),
			variable(changed(Conditions), unlessEqual("Conditions", listChanges("Conditions", "type(i) == map ? string(i.?type.orValue('')) : ''"))),
			variable(changed(Capacity), keyChanges("Capacity")+" +\n"+keyChanges("Allocatable")),
			variable(changed(Fields), strings.Join([]string{
				fieldChanges("Object", `k in ['apiVersion', 'kind', 'metadata'] || k in ['spec', 'status'] && `+sectionsAreMaps),
				fieldChanges("Metadata", "k in "+listLiteral(append([]string{"labels", "annotations", "finalizers"}, serverMetadata()...))) + ".map(k, 'metadata.' + k)",
				unlessEqual("Spec", fieldChanges("Spec", `k == 'taints' && $isNode`)+".map(k, 'spec.' + k)"),
				unlessEqual("Status", fieldChanges("Status", `k in ['capacity', 'allocatable'] && $isNode || k == 'conditions' && `+conditionsAreLists)+".map(k, 'status.' + k)"),
			}, " +\n")),
		},
	)
}

func anyLarger(limit int, names ...string) string {
	var parts []string
	for _, name := range names {
		parts = append(parts, fmt.Sprintf("size($new%[1]s) > %[2]d || size($old%[1]s) > %[2]d", name, limit))
	}
	return strings.Join(parts, " ||\n")
}

func changed(kind KeyKind) string { return string(kind) + "Changed" }
func refused(kind KeyKind) string { return string(kind) + "Refused" }
