package changestream

import "time"

func init() {
	// Small slices give a short backlog many edges.
	sliceEvents = 128
	// On a slow machine a sampling cursor, which has no slices, could otherwise read all of such a backlog.
	minSamplingLag = 10 * time.Minute
}
