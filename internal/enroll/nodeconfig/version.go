package nodeconfig

import (
	"errors"
	"fmt"
	"mime"
	"strconv"
	"strings"

	"github.com/coreos/go-semver/semver"
	"github.com/coreos/ignition/v2/config/v3_0"
	"github.com/coreos/ignition/v2/config/v3_1"
	"github.com/coreos/ignition/v2/config/v3_2"
	"github.com/coreos/ignition/v2/config/v3_3"
	"github.com/coreos/ignition/v2/config/v3_4"
	"github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/vcontext/report"
)

// MediaType is that of an Ignition config.
const MediaType = "application/vnd.coreos.ignition+json"

// Version is a stable version of Ignition's spec. Zero is no version in particular.
type Version int

const (
	spec30 Version = iota + 1
	spec31
	spec32
	spec33
	spec34
	spec35

	oldest, newest = spec30, spec35
)

func (v Version) String() string {
	if v < oldest {
		return "3.x"
	}
	return fmt.Sprintf("3.%d.0", v-oldest)
}

// report is Ignition's verdict on a config of this version.
func (v Version) report(raw []byte) (verdict report.Report, err error) {
	switch v {
	case spec30:
		_, verdict, err = v3_0.Parse(raw)
	case spec31:
		_, verdict, err = v3_1.Parse(raw)
	case spec32:
		_, verdict, err = v3_2.Parse(raw)
	case spec33:
		_, verdict, err = v3_3.Parse(raw)
	case spec34:
		_, verdict, err = v3_4.Parse(raw)
	default:
		_, verdict, err = v3_5.Parse(raw)
	}
	return verdict, err
}

func versionNamed(name string) (Version, error) {
	for v := oldest; v <= newest; v++ {
		if name == v.String() {
			return v, nil
		}
	}
	advice := fmt.Sprintf("use one from %s to %s", oldest, newest)
	parsed, err := semver.NewVersion(name)
	switch {
	case name == "":
		return 0, errors.New("an Ignition config starts with its spec version (translate a Butane config first): " + advice)
	case err != nil:
		return 0, errors.New("not a spec version: " + advice)
	case parsed.Major < 3:
		return 0, fmt.Errorf("spec %d.x is not supported: %s", parsed.Major, advice)
	case parsed.PreRelease != "":
		return 0, errors.New("experimental specs change between releases of Ignition: " + advice)
	}
	return 0, fmt.Errorf("spec %d.%d.%d is unknown: %s", parsed.Major, parsed.Minor, parsed.Patch, advice)
}

// Accepted returns the newest known version that an Accept header allows, or zero
// if it names none. It fails if the client reads only versions before 3.0.0.
func Accepted(header string) (Version, error) {
	var best Version
	named := false
	for item := range strings.SplitSeq(header, ",") {
		kind, params, err := mime.ParseMediaType(item)
		if err != nil || kind != MediaType || params["version"] == "" {
			continue
		}
		named = true
		limit, err := semver.NewVersion(params["version"])
		if weight, unweighted := strconv.ParseFloat(params["q"], 64); err != nil || unweighted == nil && weight == 0 {
			continue
		}
		for v := oldest; v <= newest && !limit.LessThan(*semver.New(v.String())); v++ {
			best = max(best, v)
		}
	}
	if named && best == 0 {
		return 0, fmt.Errorf("the client accepts no Ignition spec from %s on: boot an image with Ignition 2.0 or later", oldest)
	}
	return best, nil
}
