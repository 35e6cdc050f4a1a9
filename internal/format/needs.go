package format

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/internal/ledgercollection"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// PatternTarget is the pipeline's name for the collections that only patterns select.
const PatternTarget = "*"

// LogsTarget names the target of the event logs that only patterns select, and that are copied. They cannot belong to
// PatternTarget, because a log is rebuilt by a copy, which publishes no deletes.
const LogsTarget = "logs(" + PatternTarget + ")"

// ChangesTarget names the target that gets only the changes of a collection, or of PatternTarget, and no copy.
func ChangesTarget(collection string) string { return "changes(" + collection + ")" }

// Needs selects the named collections and those that match a pattern, or all collections if both lists are empty. It
// omits those that match exclude or ExcludeCollections, and no pattern selects the collection of MongoDB ledgers.
// Each need has all the sink's exclusions, for the source to apply and to check. Its Mapping is the Fingerprint, together with
// the routes of its collections. A selected collection that a route names counts as named.
func (o Options) Needs(collections []string, patterns, exclude []*regexp.Regexp, sinkSettings ...string) (needs []pipeline.Need) {
	// Invalid options are reported by the sink, so they are ignored here.
	all, _ := o.rules()
	shared := pipeline.Need{Documents: o.Unwrap != "" && o.Validate() == nil, DocumentKey: o.DocumentKey}
	shared.IgnoresDelta = shared.Documents && !o.readsDeltas()
	shared.Exclusions, _ = o.exclusions()
	shared.Settings = o.describe()
	for _, pattern := range exclude {
		shared.Exclusions = append(shared.Exclusions, pipeline.Exclusion{Setting: excludeCollections, Pattern: pattern})
	}
	except := exceptions(shared.Exclusions)
	if len(collections)+len(patterns) == 0 {
		patterns = []*regexp.Regexp{regexp.MustCompile("")}
	}

	// withRules gives a need the mapping and the excluded fields of the rules that may apply to its target.
	withRules := func(need pipeline.Need, d demand, target string, applying rules) pipeline.Need {
		need.Exclusions = slices.Concat(need.Exclusions, applying.exclusions(d.noCopy))
		settings := slices.Concat(sinkSettings, applying.fingerprint(!need.NoCopy))
		if need.NoCopy {
			need.Target = d.targetWithoutCopy(target)
		} else if d.isLog() && target == PatternTarget {
			need.Target = LogsTarget
		}
		if need.Target != "" { // The pipeline compares excluded fields only for targets that it names itself.
			settings = append(settings, excludedPaths(need.Exclusions, need.Collection)...)
		}
		need.Mapping, need.Settings = o.Fingerprint(settings...), applying.describe(need.Settings, need.Collection)
		return need
	}

	named := slices.Clone(collections)
	for _, name := range all.names() {
		if !slices.Contains(named, name) && matchesAny(patterns, name) {
			named = append(named, name)
		}
	}
	for _, name := range named {
		if matchesAny(except, name) {
			continue
		}
		r := all.of(name)
		need := r.demand().addTo(shared)
		need.Collection, need.Fields = name, r.fields(name)
		needs = append(needs, withRules(need, r.demand(), name, rules{r}))
	}

	byPattern := slices.DeleteFunc(slices.Clone(all), func(r *rule) bool { return len(r.Patterns) == 0 })
	exceptOfLogs := slices.Clone(except)
	if len(all) > 0 { // The named collections have other mappings, and may have other targets.
		for _, name := range named {
			except = append(except, exactly(name))
			if byPattern.of(name).demand().isLog() { // Any change to these exceptions rebuilds LogsTarget.
				exceptOfLogs = append(exceptOfLogs, exactly(name))
			}
		}
	}
	for _, d := range byPattern.demands() {
		selecting := patterns
		if d.noCopy { // The ledger stores only a need's pattern, and must show which collections have had no copy.
			selecting = byPattern.patternsWith(d)
		}
		for _, pattern := range selecting {
			need := d.addTo(shared)
			need.Pattern, need.Except = pattern, slices.Clip(except)
			if d.isLog() && !d.noCopy {
				need.Except = slices.Clip(exceptOfLogs)
			}
			if len(byPattern) > 0 {
				need.Only = func(name string) bool { return byPattern.of(name).demand() == d && matchesAny(patterns, name) }
			}
			ledgercollection.Exclude(&need)
			needs = append(needs, withRules(need, d, PatternTarget, byPattern))
		}
	}
	return needs
}

func exactly(name string) *regexp.Regexp {
	return regexp.MustCompile("^" + regexp.QuoteMeta(strings.ToValidUTF8(name, "\uFFFD")) + "$")
}

func matchesAny(patterns []*regexp.Regexp, name string) bool {
	return slices.ContainsFunc(patterns, func(re *regexp.Regexp) bool { return re.MatchString(name) })
}

// exceptions returns a pattern for each entry that excludes a whole collection. The patterns match only the source's
// own spelling of a name. The other spelling depends on the source's database, so Need.Excludes handles it.
func exceptions(exclusions []pipeline.Exclusion) (except []*regexp.Regexp) {
	for _, e := range exclusions {
		switch {
		case len(e.Paths) > 0:
		case e.Pattern != nil:
			except = append(except, e.Pattern)
		default:
			except = append(except, exactly(e.Collection))
		}
	}
	return slices.Clip(except)
}

// demand is what a route asks of the source.
type demand struct {
	documents, images, noCopy, outbox, firstCopy bool
	log                                          pipeline.EventLog // zero unless the route has a sequence
}

func (d demand) isLog() bool { return d.log.Sequence != "" }

func (r *rule) demand() demand {
	var log pipeline.EventLog
	if r.Sequence != "" {
		log = pipeline.EventLog{Key: r.aggregateKey(), Sequence: r.Sequence}
	}
	if r.outbox != nil {
		return demand{noCopy: true, outbox: true, firstCopy: !r.NoCopy, log: log}
	}
	return demand{
		documents: r.readsDocuments() && r.Sequence == "" && r.publishes(pipeline.OpUpdate),
		images:    r.needsImages(), noCopy: !r.publishes(pipeline.OpCopy), log: log,
	}
}

func (d demand) addTo(need pipeline.Need) pipeline.Need {
	need.Documents, need.Images, need.NoCopy = need.Documents || d.documents, d.images, d.noCopy
	if d.images {
		need.ImagesFor = "a route with key or where"
	}
	if d.isLog() {
		need.EventLog = &d.log
	}
	if d.outbox {
		need.Documents, need.IgnoresDelta, need.FirstCopy = false, true, d.firstCopy
	}
	return need
}

// targetWithoutCopy names the target of a collection, or of PatternTarget, that is never rebuilt.
func (d demand) targetWithoutCopy(name string) string {
	if d.firstCopy || (d.outbox && name != PatternTarget) { // The needs of one target must agree about its copy.
		return outboxTarget(name)
	}
	return ChangesTarget(name)
}

func (all rules) patternsWith(d demand) (patterns []*regexp.Regexp) {
	for _, r := range all {
		if r.demand() == d {
			patterns = append(patterns, r.Patterns...)
		}
	}
	return patterns
}

// demands returns the distinct demands of the rules, and that of a collection without a route.
func (all rules) demands() []demand {
	demands := []demand{{}}
	for _, r := range all {
		if !slices.Contains(demands, r.demand()) {
			demands = append(demands, r.demand())
		}
	}
	return demands
}

func (all rules) names() (names []string) {
	for _, r := range all {
		names = append(names, r.Collections...)
	}
	return names
}

// exclusions returns the excluded fields of the routes without a copy, or else of those with one, so that the source can
// warn of a misspelled field.
func (all rules) exclusions(noCopy bool) (entries []pipeline.Exclusion) {
	for _, r := range all {
		if len(r.ExcludeFields) == 0 || r.demand().noCopy != noCopy {
			continue
		}
		for _, name := range r.Collections {
			entries = append(entries, pipeline.Exclusion{Setting: excludeFields, Collection: name, Paths: r.ExcludeFields})
		}
		for _, pattern := range r.Patterns {
			entries = append(entries, pipeline.Exclusion{Setting: excludeFields, Pattern: pattern, Paths: r.ExcludeFields})
		}
	}
	return entries
}

// fields returns the fields that the route reads by name, so that check can warn of a misspelled one.
func (r *rule) fields(collection string) (fields []pipeline.Field) {
	if r.Key != "" {
		fields = append(fields, pipeline.Field{Path: r.Key, Reader: "the key of the route of " + collection})
	}
	if r.outbox != nil {
		for _, path := range r.outbox.requiredFields() {
			fields = append(fields, pipeline.Field{Path: path, Reader: "the outbox " + collection})
		}
	}
	for _, path := range r.IncludeFields {
		fields = append(fields, pipeline.Field{Path: path, Reader: "include_fields of the route of " + collection})
	}
	return fields
}

// fingerprint returns words for Options.Fingerprint that differ if the rules give different records. There are none if no
// rule changes anything. To a target that is copied, a rule without a copy matters only by the collections that it takes away.
func (all rules) fingerprint(copied bool) (words []string) {
	if !slices.ContainsFunc(all, func(r *rule) bool { return len(r.settings()) > 0 }) {
		return nil
	}
	for _, r := range all {
		var patterns []string
		for _, pattern := range r.Patterns {
			patterns = append(patterns, pattern.String())
		}
		settings := r.settings()
		if copied && r.demand().noCopy {
			settings = []string{"no copy"}
		}
		words = append(words, "route="+digest(fmt.Sprintf("%q %q", patterns, settings)))
	}
	return words
}

// settings describes each of the route's settings that is not at its default. Ledgers store a hash of the result.
func (r *rule) settings() (settings []string) {
	add := func(isSet bool, name string, values ...string) {
		if isSet {
			settings = append(settings, fmt.Sprintf("%s=%q", name, values))
		}
	}
	var skipped []string
	for _, op := range Operations {
		if !r.publishes(op) {
			skipped = append(skipped, string(op))
		}
	}
	add(r.Topic != "", "topic", r.Topic)
	add(r.Key != "", "key", r.Key)
	// The pipeline compares a named log's sequence. That of a pattern also moves collections from one target to another.
	add(r.Sequence != "" && len(r.Patterns) > 0, "sequence", r.Sequence)
	add(r.keysHoldCollection(r.sharedInDatabase), "collection_in_key", r.CollectionKeyName)
	add(r.keysHoldCollection(r.sharedInCluster), "collection_in_key_in_cluster", r.CollectionKeyName)
	add(len(skipped) > 0, "skipped", skipped...)
	add(r.where != nil, "where", hex.EncodeToString(r.Where))
	add(r.NoImpliedDeletes && r.readsDocuments(), "no_implied_deletes")
	add(len(r.IncludeFields) > 0, "include_fields", sortedSet(r.IncludeFields)...)
	add(len(r.ExcludeFields) > 0, excludeFields, sortedSet(r.ExcludeFields)...)
	if r.outbox != nil {
		add(true, "outbox", r.outbox.settings()...)
	}
	for _, h := range r.headers {
		add(true, "header", h.name, r.Headers[h.name])
	}
	return settings
}

// excludedPaths returns words for Options.Fingerprint about the entries that may exclude fields of a collection, or of any
// collection if the name is empty. The name may lack its database.
func excludedPaths(entries []pipeline.Exclusion, name string) (words []string) {
	_, bare, _ := strings.Cut(name, ".")
	for _, e := range entries {
		_, entryBare, _ := strings.Cut(e.Collection, ".")
		applies := name == "" || e.Pattern != nil || e.Collection == name || e.Collection == bare || entryBare == name
		if applies && len(e.Paths) > 0 {
			words = append(words, "excluded="+digest(fmt.Sprintf("%q %v %q", e.Collection, e.Pattern, sortedSet(e.Paths))))
		}
	}
	return sortedSet(words)
}

func sortedSet(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}
