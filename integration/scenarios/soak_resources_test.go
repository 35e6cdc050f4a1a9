//go:build soak

package scenarios

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
)

// memoryLimitMiB is the most that a process may use on small documents.
const memoryLimitMiB = 150

// resources is what a process uses, as its own metrics say.
type resources struct{ memoryMiB, goroutines, openFiles float64 }

func (s *soak) sampleResources() {
	host := s.hosts[0]
	for name, p := range host.processes {
		reply, err := host.env.pages[p].get("/metrics")
		s.env.must(err)
		value := func(metric string) float64 {
			match := regexp.MustCompile(`(?m)^` + metric + ` (\S+)$`).FindStringSubmatch(reply.body)
			if match == nil {
				s.t.Fatalf("%s does not report %s", name, metric)
			}
			n, err := strconv.ParseFloat(match[1], 64)
			s.env.must(err)
			return n
		}
		s.samples[name] = append(s.samples[name],
			resources{value("process_resident_memory_bytes") / (1 << 20), value("go_goroutines"), value("process_open_fds")})
	}
}

func peak(samples []resources) (most resources) {
	for _, r := range samples {
		most = resources{max(most.memoryMiB, r.memoryMiB), max(most.goroutines, r.goroutines), max(most.openFiles, r.openFiles)}
	}
	return most
}

// wantNoGrowth compares each process's peak in the last third of the run with that in the first. The allowance covers
// a process that holds more streams at the end than at the beginning.
func (s *soak) wantNoGrowth() {
	grew := func(early, late float64) bool { return late > 1.5*early+10 }
	s.t.Log("the peak in each third of the run, of memory in MiB, goroutines and open files:")
	for _, name := range slices.Sorted(maps.Keys(s.samples)) {
		all := s.samples[name]
		third := len(all) / 3
		early, late := peak(all[:third]), peak(all[2*third:])
		s.t.Logf("  %-22s %.0f %.0f %.0f", name, early, peak(all[third:2*third]), late)
		if peak(all).memoryMiB > memoryLimitMiB ||
			grew(early.memoryMiB, late.memoryMiB) || grew(early.goroutines, late.goroutines) || grew(early.openFiles, late.openFiles) {
			s.t.Errorf("%s uses too much, or more and more", name)
		}
	}
}
