package nodeconfig

import (
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"nodemoat/internal/enroll"
)

// checkPublic refuses secrets in a PreApproval config, and whatever would undo the
// join server's own additions.
func checkPublic(at *field.Path, config types.Config) (errs field.ErrorList) {
	if config.Ignition.Config.Replace.Source != nil {
		errs = append(errs, field.Forbidden(at.Child("ignition", "config", "replace"),
			"it would discard every other config, and the unit that joins the cluster: use merge"))
	}
	for at, node := range nodes(at, config) {
		if node.Path == enroll.BinaryFile || node.Path == enroll.CAFile || node.Path == enroll.TokenFile {
			errs = append(errs, field.Forbidden(at.Child("path"), "the join server writes "+node.Path+" itself"))
		}
	}
	for i, unit := range config.Systemd.Units {
		if unit.Name == enroll.UnitName && (unit.Contents != nil || unit.Enabled != nil || ptr.Deref(unit.Mask, false)) {
			errs = append(errs, field.Forbidden(at.Child("systemd", "units").Index(i), "the join server writes this unit itself: give it only dropins"))
		}
	}
	return append(errs, checkSecrets(at, config)...)
}

func checkSecrets(at *field.Path, config types.Config) (errs field.ErrorList) {
	s := search{budget: searchBudget}
	for pointer, text := range jsonStrings(encode(config, newest)) {
		if found := s.inField(pointer, text, 0); found != "" {
			if errs = append(errs, refusal(descend(at, pointer), found)); found == tooMuch {
				return errs
			}
		}
	}
	if len(errs) > 0 {
		return errs
	}
	// A secret may straddle the pieces of a file.
	for i, file := range config.Storage.Files {
		if len(file.Append) == 0 {
			continue
		}
		whole, _ := Contents(file.Contents)
		for _, resource := range file.Append {
			piece, _ := Contents(resource)
			whole = append(whole, piece...)
		}
		if found := s.in(whole, 0); found != "" {
			return field.ErrorList{refusal(at.Child("storage", "files").Index(i).Child("append"), found)}
		}
	}
	return nil
}

func refusal(at *field.Path, found finding) *field.Error {
	return field.Forbidden(at, "a PreApproval config is public, and this holds "+string(found)+": use a PostApproval config")
}
