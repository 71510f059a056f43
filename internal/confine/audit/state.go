package audit

import (
	"hash/maphash"
	"slices"
	"strconv"
	"strings"

	"nodemoat/internal/confine"
	"nodemoat/internal/snapshot/jsontree"
)

// state is an object with a hash in place of each value.
type state struct {
	uid, version, node string
	parts              []part
	// names holds the parts' names end to end, which spares the collector.
	names []byte
}

type part struct {
	kind       partKind
	start, end uint32
	// id stands for the kind and name.
	id, value uint64
}

// partKind indexes confine.KeyKinds.
type partKind uint8

const (
	labelPart partKind = iota
	annotationPart
	finalizerPart
	taintPart
	conditionPart
	capacityPart
	fieldPart
)

func (s *state) size() int { return 256 + cap(s.names) + 32*cap(s.parts) }

func (s *state) key(p part) Key {
	kinds := [...]confine.KeyKind{confine.Labels, confine.Annotations, confine.Finalizers, confine.Taints, confine.Conditions, confine.Capacity, confine.Fields}
	return Key{kinds[p.kind], string(s.names[p.start:p.end])}
}

// digester splits objects into the parts that a policy lists.
type digester struct {
	seed    maphash.Seed
	scratch state
}

func (d *digester) digest(object jsontree.Value, isNode bool) *state {
	d.scratch.parts, d.scratch.names = d.scratch.parts[:0], d.scratch.names[:0]
	for name, value := range object.Members() {
		switch section := string(name.Bytes()); {
		case section == "apiVersion" || section == "kind" || section == "@type":
		case value.Kind() == jsontree.Object && isSection(section):
			for member, value := range value.Members() {
				d.member(section+".", member.Bytes(), value, isNode)
			}
		default:
			d.add(fieldPart, "", name.Bytes(), d.hash(value))
		}
	}
	slices.SortFunc(d.scratch.parts, comparePart)
	metadata := object.Find("metadata")
	return &state{
		uid: metadata.Find("uid").Text(), version: metadata.Find("resourceVersion").Text(), node: object.Find("spec", "nodeName").Text(),
		parts: slices.Clone(d.scratch.parts), names: slices.Clone(d.scratch.names),
	}
}

func (d *digester) member(section string, name []byte, value jsontree.Value, isNode bool) {
	path := section + string(name)
	kind, keyed := keyedPart(path, isNode)
	switch {
	case isBookkeeping(path):
	case keyed && value.Kind() == jsontree.Object && kind != conditionPart:
		// Capacity and allocatable share their keys.
		salt := maphash.Bytes(d.seed, name)
		for key, item := range value.Members() {
			d.add(kind, "", key.Bytes(), d.hash(item)+salt)
		}
	case keyed && value.Kind() == jsontree.Array:
		for item := range value.Elements() {
			d.add(kind, "", itemKey(kind, item).Bytes(), d.hash(item))
		}
	default:
		d.add(fieldPart, section, name, d.hash(value))
	}
}

// keyedPart says which kind of keys the map or list at a path holds.
func keyedPart(path string, isNode bool) (partKind, bool) {
	switch path {
	case "metadata.labels":
		return labelPart, true
	case "metadata.annotations":
		return annotationPart, true
	case "metadata.finalizers":
		return finalizerPart, true
	case "status.conditions":
		return conditionPart, true
	case "spec.taints":
		return taintPart, isNode
	case "status.capacity", "status.allocatable":
		return capacityPart, isNode
	}
	return fieldPart, false
}

func isBookkeeping(path string) bool {
	return path == "metadata.managedFields" || path == "metadata.resourceVersion" || path == "metadata.generation"
}

func itemKey(kind partKind, item jsontree.Value) jsontree.Value {
	switch kind {
	case taintPart:
		return item.Find("key")
	case conditionPart:
		return item.Find("type")
	}
	return item
}

func (d *digester) add(kind partKind, prefix string, name []byte, value uint64) {
	s := &d.scratch
	start := len(s.names)
	s.names = append(append(s.names, prefix...), name...)
	s.parts = append(s.parts, part{kind, uint32(start), uint32(len(s.names)), maphash.Bytes(d.seed, s.names[start:]) + uint64(kind), value})
}

// hash ignores spacing and the order of members, which providers change.
func (d *digester) hash(v jsontree.Value) uint64 {
	sum := uint64(v.Kind())
	switch v.Kind() {
	case jsontree.Object:
		for name, value := range v.Members() {
			sum += maphash.Comparable(d.seed, [2]uint64{d.hash(name), d.hash(value)})
		}
	case jsontree.Array:
		for element := range v.Elements() {
			sum = maphash.Comparable(d.seed, [2]uint64{sum, d.hash(element)})
		}
	case jsontree.String:
		sum += maphash.Bytes(d.seed, v.Bytes())
	default:
		sum += maphash.Bytes(d.seed, v.Raw())
	}
	return sum
}

func comparePart(a, b part) int {
	switch {
	case a.id < b.id, a.id == b.id && a.value < b.value:
		return -1
	case a.id == b.id && a.value == b.value:
		return 0
	}
	return 1
}

// changes lists the keys that differ between two states.
func changes(before, after *state) []Key {
	var keys []Key
	for old, now := before.parts, after.parts; len(old)+len(now) > 0; {
		switch {
		case len(old) == 0 || len(now) > 0 && comparePart(now[0], old[0]) < 0:
			keys, now = append(keys, after.key(now[0])), now[1:]
		case len(now) == 0 || comparePart(now[0], old[0]) > 0:
			keys, old = append(keys, before.key(old[0])), old[1:]
		default:
			old, now = old[1:], now[1:]
		}
	}
	return sortKeys(keys)
}

// precedes reports whether s is no later a version of the same object.
func (s *state) precedes(later *state) bool {
	mine, err := strconv.ParseUint(s.version, 10, 64)
	theirs, laterErr := strconv.ParseUint(later.version, 10, 64)
	return err == nil && laterErr == nil && mine <= theirs && s.uid == later.uid
}

// tiesOf lists the labels and fields of an object that hold a node's name.
func tiesOf(object jsontree.Value, node string) (labels, fields []string) {
	const maxDepth, maxTies = 4, 100
	holds := func(v jsontree.Value) bool { return v.Kind() == jsontree.String && string(v.Bytes()) == node }
	for key, value := range object.Find("metadata", "labels").Members() {
		if holds(value) && len(labels) < maxTies {
			labels = append(labels, key.Text())
		}
	}
	var walk func(v jsontree.Value, path string, depth int)
	walk = func(v jsontree.Value, path string, depth int) {
		for name, value := range v.Members() {
			switch {
			case len(fields) == maxTies || depth == 1 && string(name.Bytes()) == "metadata":
			case holds(value) && !strings.Contains(name.Text(), "."):
				fields = append(fields, path+name.Text())
			case value.Kind() == jsontree.Object && depth < maxDepth && !strings.Contains(name.Text(), "."):
				walk(value, path+name.Text()+".", depth+1)
			}
		}
	}
	walk(object, "", 1)
	slices.Sort(labels)
	slices.Sort(fields)
	return labels, fields
}

// fieldOf is the key under which a change to a path shows.
func fieldOf(path string) Key {
	names := strings.SplitN(path, ".", 3)
	if len(names) > 1 && (names[0] == "spec" || names[0] == "status") {
		return Key{confine.Fields, names[0] + "." + names[1]}
	}
	return Key{confine.Fields, names[0]}
}
