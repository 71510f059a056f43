package nodeconfig

import (
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/go-json-experiment/json"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// encode writes a config under the name of a version, with only the fields that
// are set. Whether that version has them is for judge to say.
func encode(config types.Config, version Version) []byte {
	config.Ignition.Version = version.String()
	return marshalSet(bare(config))
}

// bare makes empty lists nil, so that a section with nothing else in it is zero.
func bare(config types.Config) (stripped types.Config) {
	if err := json.Unmarshal(marshalSet(config), &stripped); err != nil {
		panic(err)
	}
	return stripped
}

// marshalSet keeps an empty string that was given, which Ignition tells from an absent one.
func marshalSet(config types.Config) []byte {
	raw, err := json.Marshal(config, jsonv1.DefaultOptionsV1(), json.OmitZeroStructFields(true))
	if err != nil {
		panic(err) // It holds only strings, numbers and booleans.
	}
	return raw
}
