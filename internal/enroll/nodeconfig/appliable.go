package nodeconfig

import (
	"fmt"
	"iter"
	"math"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_5/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

// StateDirectory is where a machine keeps its own records, which no config may touch.
const StateDirectory = "/var/lib/nodemoat"

const maxNameBytes = 255

var unitName = regexp.MustCompile(`^[A-Za-z0-9:_.\\-]+(@[A-Za-z0-9:_.\\@-]*)?\.[a-z]+$`)

// ReadBundle parses a Bundle's Ignition, and fails unless all of it can be applied.
func ReadBundle(raw []byte) (types.Config, error) {
	d := readBundle(raw)
	return d.config, summary(d.errs)
}

func readBundle(raw []byte) document {
	d := parse(nil, raw)
	if len(d.errs) == 0 {
		d.errs = append(checkContents(nil, d.config), checkAppliable(nil, d.config)...)
	}
	return d
}

// checkAppliable refuses what a running machine cannot do with a config.
func checkAppliable(at *field.Path, config types.Config) field.ErrorList {
	errs := checkSections(at, config)
	for at, resource := range fileResources(at, config) {
		if !isInline(resource) {
			errs = append(errs, field.Forbidden(at, "a PostApproval config fetches nothing: use a data URL, or a PreApproval config"))
		}
	}
	errs = append(errs, checkNodes(at, config)...)
	for i, link := range config.Storage.Links {
		if target := ptr.Deref(link.Target, ""); strings.ContainsRune(target, 0) || len(target) >= 4096 {
			errs = append(errs, invalid(at.Child("storage", "links").Index(i).Child("target"), "must be under 4096 bytes, with no NUL"))
		}
	}
	for i, unit := range config.Systemd.Units {
		at := at.Child("systemd", "units").Index(i)
		if !unitName.MatchString(unit.Name) || len(unit.Name+".d") > maxNameBytes {
			errs = append(errs, invalid(at.Child("name"), `a unit's name has at most 253 letters, digits and characters of ":_.\-@"`))
		}
		for j, dropin := range unit.Dropins {
			if !isFileName(dropin.Name) {
				errs = append(errs, invalid(at.Child("dropins").Index(j).Child("name"), "must be the name of one file"))
			}
		}
	}
	return errs
}

// checkSections lists what is allowed, so that a section of a later spec is refused too.
func checkSections(at *field.Path, config types.Config) (errs field.ErrorList) {
	rest := bare(config)
	rest.Ignition.Version, rest.Systemd.Units = "", nil
	rest.Storage.Files, rest.Storage.Directories, rest.Storage.Links = nil, nil, nil
	key := func(f reflect.StructField) string { return strings.Split(f.Tag.Get("json"), ",")[0] }
	for section, members := range reflect.ValueOf(rest).Fields() {
		for member, value := range members.Fields() {
			if !value.IsZero() {
				errs = append(errs, field.Forbidden(at.Child(key(section), key(member)),
					"a PostApproval config has only files, directories, links and units: move this to a PreApproval config"))
			}
		}
	}
	return errs
}

func checkNodes(at *field.Path, config types.Config) (errs field.ErrorList) {
	files := map[string]bool{}
	for _, file := range config.Storage.Files {
		files[file.Path] = true
	}
	for at, node := range nodes(at, config) {
		if fault := pathFault(node.Path, files); fault != "" {
			errs = append(errs, invalid(at.Child("path"), fault))
		}
		for i, id := range []*int{node.User.ID, node.Group.ID} {
			if id != nil && (*id < 0 || int64(*id) >= math.MaxUint32) {
				errs = append(errs, invalid(at.Child([]string{"user", "group"}[i], "id"), "must be from 0 to 4294967294"))
			}
		}
	}
	return errs
}

func pathFault(name string, files map[string]bool) string {
	switch {
	case name == "/":
		return "must not be the root directory"
	case strings.HasPrefix(name+"/", StateDirectory+"/"):
		return StateDirectory + " is reserved"
	case len(name) >= 4096 || slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return !isFileName(part) }):
		return "must be under 4096 bytes, with no NUL and no name over 255 bytes"
	}
	for parent := path.Dir(name); len(parent) > 1; parent = path.Dir(parent) {
		if files[parent] {
			return fmt.Sprintf("it lies under %q, which is a file", parent)
		}
	}
	return ""
}

func isFileName(name string) bool {
	return len(name) <= maxNameBytes && !strings.ContainsAny(name, "/\x00")
}

// nodes yields every file, directory and link.
func nodes(at *field.Path, config types.Config) iter.Seq2[*field.Path, types.Node] {
	return func(yield func(*field.Path, types.Node) bool) {
		more := true
		each := func(list string, i int, node types.Node) {
			more = more && yield(at.Child("storage", list).Index(i), node)
		}
		for i, file := range config.Storage.Files {
			each("files", i, file.Node)
		}
		for i, directory := range config.Storage.Directories {
			each("directories", i, directory.Node)
		}
		for i, link := range config.Storage.Links {
			each("links", i, link.Node)
		}
	}
}
