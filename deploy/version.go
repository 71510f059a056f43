// Package deploy gives programs the version that the chart states, so that it is written in one place.
package deploy

import (
	_ "embed" // for the chart
	"strings"
)

//go:embed chart/Chart.yaml
var chart string

// Version is the chart's appVersion, such as "1.2.3".
func Version() string {
	_, rest, _ := strings.Cut(chart, "\nappVersion:")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Trim(line, " \r\"")
}
