package glob

import "testing"

func TestPatternForTranslatesWildcardsAndLeavesOrdinaryNames(t *testing.T) {
	for name, want := range map[string]string{
		"tenant_*.orders":      `/^tenant_(.*)\.orders$/`,
		"*.orders":             `/^(.*)\.orders$/`,
		"shop.*":               `/^shop\.(.*)$/`,
		"tenant_*.orders_20??": `/^tenant_.*\.orders_20..$/`,
		"tenant_%.orders":      `/^tenant_(.*)\.orders$/`,
		"log_[!0-4]":           `'/^log_([^0-4])$/'`,
		"{eu,u.s}.orders":      `/^(eu|u\.s)\.orders$/`,
		"{eu,us}.log_*":        `'/^(?:eu|us)\.log_.*$/'`,
		`tenant_(\w+)\.orders`: `/^tenant_(\w+)\.orders$/`,
		`^tenant_.*\.orders$`:  `/^tenant_.*\.orders$/`,
		"orders_.*":            `/^orders_.*$/`,

		"orders": "", "fs.files": "", "caf%C3%A9": "", "{a}": "", "a (b)": "", "c++": "", "log_[9-0]": "",
	} {
		if got, ok := PatternFor(name); got != want || ok != (want != "") {
			t.Errorf("%s: got %s, %t; want %s", name, got, ok, want)
		}
	}
}
