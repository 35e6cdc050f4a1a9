package changestream

// Small slices give a short backlog many edges.
func init() { sliceEvents = 128 }
