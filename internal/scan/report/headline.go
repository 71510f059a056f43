package report

import (
	"fmt"

	"nodemoat/internal/prose"
	"nodemoat/internal/scan/finding"
)

// Headline is the sentence that answers "what happens if a node falls?".
func Headline(result *finding.Result) string {
	blast := result.Blast
	switch {
	case result.Node != "" && blast.Exposed > 0:
		return fmt.Sprintf("Root on node %s has a path to cluster-admin.", result.Node)
	case result.Node != "":
		return fmt.Sprintf("No path to cluster-admin was found from node %s.", result.Node)
	case blast.Exposed == 0 && blast.Unit == finding.Nodes:
		return fmt.Sprintf("No path to cluster-admin was found from %s.", map[bool]string{true: "the one node", false: fmt.Sprintf("any of %d nodes", blast.Total)}[blast.Total == 1])
	case blast.Exposed == 0:
		return "No path to cluster-admin was found from any node."
	case blast.Unit == finding.Classes && blast.Exposed == blast.Total:
		return "Root on any node may have a path to cluster-admin."
	case blast.Unit == finding.Classes:
		return fmt.Sprintf("Nodes in %s may have a path to cluster-admin.", share(blast))
	case blast.Exposed == 1:
		return fmt.Sprintf("%s has a path to cluster-admin.", share(blast))
	}
	return fmt.Sprintf("%s have a path to cluster-admin.", share(blast))
}

func share(blast finding.Blast) string {
	return fmt.Sprintf("%d of %s", blast.Exposed, prose.Count(blast.Total, singular(blast.Unit)))
}

func singular(unit finding.Unit) string {
	if unit == finding.Classes {
		return "placement class"
	}
	return "node"
}
