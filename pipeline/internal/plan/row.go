package plan

import "slices"

// Row limits a verify to one row of a table. Such a walk takes a single step.
//
// Its Mode is Verify even if it repairs the row. Like a verify, it waits until the linked targets have settled, and nothing
// waits for it.
type Row struct {
	// ID is the row's id, as the sink names it in its findings.
	ID string `json:"id"`
	// Type and Value are the BSON of the document's _id.
	Type  byte   `json:"type"`
	Value []byte `json:"value"`
	// Repair says that the row is also corrected.
	Repair bool `json:"repair,omitempty"`
}

// LimitToRow limits a request to one row, and returns it.
func (r *Request) LimitToRow(row Row) *Request {
	r.Format, r.Row = rowRequestFormat, &row
	return r
}

func (p *Plan) hasRowWalk() bool {
	return slices.ContainsFunc(p.AllWalks(), func(w Walk) bool { return w.Row != nil })
}
