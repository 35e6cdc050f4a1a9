package fromconnector

import (
	"cmp"
	"errors"
	"reflect"
	"regexp"
	"slices"

	"github.com/tidemark-cdc/tidemark/internal/format"
	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file finds the collections that a $match lets through, and gives each its rule.

// anyOther stands for each database or collection that a filter does not mention. No real name contains a $.
const anyOther = "$other"

// axis is the databases or the collections that a filter tells apart.
type axis struct {
	names []string
	// others is what the names that anyOther stands for must match, or nil.
	others *expression
}

// takeAxis removes the regular expression on a field from the filter, and lists the names that are worth trying.
func takeAxis(filter eventFilter, field, watched string, mentioned []string) (axis, eventFilter, error) {
	if watched != "" {
		return axis{names: []string{watched}}, filter, nil
	}
	a := axis{names: mentioned}
	for i, condition := range filter {
		e, err := regexIn(condition.Value)
		if condition.Key != field || e == nil && err == nil {
			continue
		}
		if err != nil {
			return a, nil, err
		}
		a.others, filter = e, slices.Delete(slices.Clone(filter), i, i+1)
		a.names = slices.DeleteFunc(a.names, func(name string) bool { return !e.whole.MatchString(name) })
		break
	}
	a.names = append(a.names, anyOther)
	return a, filter, nil
}

// pattern returns an expression for one of the axis's names, with no anchors.
func (a axis) pattern(name, anyCharacter string) (string, error) {
	switch {
	case name != anyOther:
		return regexp.QuoteMeta(name), nil
	case a.others == nil:
		return anyCharacter + "+", nil
	}
	return a.others.within(anyCharacter)
}

// publishMatching evaluates the filter for each pair of a database and a collection that it tells apart.
func (c *conversion) publishMatching(filter eventFilter, watched pipeline.Namespace, updatesHaveDocuments bool) error {
	const maxPairs = 10_000
	mentionedDatabases, mentionedCollections := filter.mentioned()
	databases, filter, databaseErr := takeAxis(filter, "ns.db", watched.Database, mentionedDatabases)
	collections, filter, collectionErr := takeAxis(filter, "ns.coll", watched.Collection, mentionedCollections)
	if err := cmp.Or(databaseErr, collectionErr); err != nil {
		return err
	}
	if len(databases.names)*len(collections.names) > maxPairs {
		return errors.New("names too many databases and collections")
	}

	rules := map[pipeline.Namespace]rule{}
	var pairs []pipeline.Namespace
	for _, database := range databases.names {
		for _, collection := range collections.names {
			ns := pipeline.Namespace{Database: database, Collection: collection}
			r, err := filter.ruleFor(ns, updatesHaveDocuments)
			if err != nil {
				return err
			}
			if slices.Contains(r.operations, pipeline.OpInsert) {
				r.operations = append([]pipeline.Op{pipeline.OpCopy}, r.operations...)
			}
			pairs, rules[ns] = append(pairs, ns), r
		}
	}
	restRule, err := c.draft.publishPairs(pairs, rules, databases, collections)
	if err != nil {
		return err
	}
	for i, p := range c.draft.parts {
		r := rules[c.draft.namespaceOf(p)]
		if p.isRest() {
			r = restRule
		}
		losesDrops, err := c.draft.applyRule(&c.draft.parts[i], r)
		if err != nil {
			return err
		}
		if losesDrops {
			c.leave("is carried over, but it lets drops and renames through, and a route with operations does not", "pipeline")
		}
	}
	return nil
}

// publishPairs selects the pairs that have any operation, and returns the rule of those that patterns select.
func (d *draft) publishPairs(pairs []pipeline.Namespace, rules map[pipeline.Namespace]rule, databases, collections axis) (rest rule, _ error) {
	isPublished := func(database, collection string) bool {
		return len(rules[pipeline.Namespace{Database: database, Collection: collection}].operations) > 0
	}
	var s selection
	var excluded []pipeline.Namespace
	for _, ns := range pairs {
		isNamed := ns.Database != anyOther && ns.Collection != anyOther
		switch {
		case !isPublished(ns.Database, ns.Collection):
			if isPublished(ns.Database, anyOther) || isPublished(anyOther, ns.Collection) || isPublished(anyOther, anyOther) {
				excluded = append(excluded, ns)
			}
			continue
		case isNamed:
			s.names = append(s.names, ns)
			continue
		case len(rest.operations) > 0 && !reflect.DeepEqual(rest, rules[ns]):
			return rest, errUndecided
		}
		rest = rules[ns]
		if err := s.addPair(ns, databases, collections); err != nil {
			return rest, err
		}
	}
	if err := d.publishSelection(s); err != nil {
		return rest, err
	}

	for _, ns := range excluded {
		if ns.Database != anyOther && ns.Collection != anyOther {
			d.excludeByName(d.nameOf(ns))
			continue
		}
		// The pattern for these also matches the names that are mentioned, so none of those may be published.
		covers := func(other pipeline.Namespace) bool {
			return isPublished(other.Database, other.Collection) &&
				(ns.Database == anyOther || ns.Database == other.Database) && (ns.Collection == anyOther || ns.Collection == other.Collection)
		}
		pattern, err := pairPattern(ns, databases, collections)
		if err != nil || slices.ContainsFunc(pairs, covers) {
			return rest, cmp.Or(err, errUndecided)
		}
		if d.source().Database == "" {
			d.exclude(namespaceEntry(pattern))
		}
	}
	return rest, nil
}

// addPair selects a pair of which one name or both are anyOther.
func (s *selection) addPair(ns pipeline.Namespace, databases, collections axis) error {
	switch {
	case ns.Database != anyOther && collections.others != nil:
		s.inDatabase = append(s.inDatabase, collectionPattern{ns.Database, collections.others.whole.String()})
	case ns.Database != anyOther:
		s.inDatabase = append(s.inDatabase, collectionPattern{database: ns.Database})
	case ns.Collection == anyOther && databases.others == nil && collections.others == nil:
		s.inCluster = append(s.inCluster, "")
	default:
		pattern, err := pairPattern(ns, databases, collections)
		s.inCluster = append(s.inCluster, pattern)
		return err
	}
	return nil
}

func pairPattern(ns pipeline.Namespace, databases, collections axis) (string, error) {
	database, databaseErr := databases.pattern(ns.Database, "[^.]")
	collection, collectionErr := collections.pattern(ns.Collection, ".")
	return "^" + database + `\.` + collection + "$", cmp.Or(databaseErr, collectionErr)
}

// applyRule gives a part's route the rule. It reports whether the connector publishes drops and the route does not.
func (d *draft) applyRule(p *part, r rule) (losesDrops bool, _ error) {
	if len(r.where) > 0 {
		if slices.Contains(r.operations, pipeline.OpDelete) && d.source().Documents == "images" {
			return false, errors.New("lets every delete through, and with documents: images a route's where also filters deletes")
		}
		p.route.Where, p.route.ImpliedDeletes = filter(r.where), new(false)
	}
	publishesDrops := d.sink().Format == format.MongoKafka && d.sink().Unwrap.Deletes != format.DeletesDrop
	if len(r.operations) < len(format.Operations) || publishesDrops && !r.drops {
		p.route.Operations = r.operations
	}
	return publishesDrops && r.drops && len(p.route.Operations) > 0, nil
}
