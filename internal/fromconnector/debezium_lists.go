package fromconnector

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

// This file reads Debezium's lists of databases, collections and fields. Their entries are regular expressions that match
// a whole name in any letter case.

// expressions splits a list at the commas that no backslash escapes.
func (s setting) expressions() []string {
	items := setting{value: strings.ReplaceAll(s.value, `\,`, "\x00")}.list()
	for i, item := range items {
		items[i] = strings.ReplaceAll(item, "\x00", ",")
	}
	return items
}

// nameList is a list of databases or of collections.
type nameList struct {
	key     string
	entries []*expression
}

func (l nameList) matches(name string) bool {
	return slices.ContainsFunc(l.entries, func(e *expression) bool { return e.whole.MatchString(name) })
}

// meantAsDots matches an entry whose dots can only stand for themselves, although most people do not escape them.
var meantAsDots = regexp.MustCompile(`^\^?[\pL\pM\pN_-]+(\.[\pL\pM\pN_ ()|-]+)+\$?$`)

// nameList returns no entries if one cannot be read, so that a part of a list is never taken for all of it.
func (c *conversion) nameList(keys ...string) nameList {
	s := c.get(keys...)
	list := nameList{key: s.key}
	areLiterals := c.choice("filters.match.mode", "regex", "literal") == "literal"
	for _, text := range s.expressions() {
		switch {
		case areLiterals:
			text = regexp.QuoteMeta(text)
		case meantAsDots.MatchString(text):
			text = strings.ReplaceAll(text, ".", `\.`)
		}
		e, err := compile(text, !areLiterals)
		if err != nil {
			c.leave(err.Error(), s.key)
			return nameList{key: s.key}
		}
		list.entries = append(list.entries, e)
	}
	return list
}

// literalStart returns the text with which every match begins, and whether that is all of it.
func (e *expression) literalStart() (text string, isAll bool) {
	items := withoutAnchors(e.tree).Sub
	if len(items) == 0 || items[0].Op != syntax.OpLiteral || items[0].Flags&syntax.FoldCase != 0 {
		return "", false
	}
	return string(items[0].Rune), len(items) == 1
}

func (c *conversion) debeziumCollections() {
	databases := c.nameList("database.include.list", "database.whitelist")
	collections := c.nameList("collection.include.list", "collection.whitelist")
	c.captureTarget(&databases, &collections)
	if len(databases.entries)+len(collections.entries) > 0 {
		c.note("Debezium ignores the letter case of the names in its lists, and tidemark does not. The file spells them as the lists do.")
		c.try(func() error {
			selected, err := c.included(databases, collections)
			if err != nil {
				return err
			}
			return c.draft.publishSelection(selected)
		}, c.thoseSet(databases.key, collections.key)...)
	}

	excludedDatabases := c.nameList("database.exclude.list", "database.blacklist")
	c.try(func() error { return c.draft.excludeDatabases(excludedDatabases) }, excludedDatabases.key)
	excluded := c.nameList("collection.exclude.list", "collection.blacklist")
	c.try(func() error {
		for _, e := range excluded.entries {
			entries, err := c.draft.entriesFor(e)
			if err != nil {
				return err
			}
			c.draft.exclude(entries...)
		}
		return nil
	}, excluded.key)
}

// captureTarget narrows a list to the one database or collection on which the connector opens its change stream.
func (c *conversion) captureTarget(databases, collections *nameList) {
	list := map[string]*nameList{"database": databases, "collection": collections}[c.choice("capture.scope", "deployment", "database", "collection")]
	target := c.get("capture.target")
	if list == nil || target.value == "" {
		return
	}
	e, err := compile(regexp.QuoteMeta(target.value), false)
	if err != nil || len(list.entries) > 0 && !list.matches(target.value) {
		c.leave(errNothingPublished.Error(), target.key)
		return
	}
	*list = nameList{target.key, []*expression{e}}
}

// included returns the collections that are in both lists. An empty list has all.
func (c *conversion) included(databases, collections nameList) (s selection, _ error) {
	var named []string
	var unnamed []*expression
	for _, e := range databases.entries {
		if name, isAll := e.literalStart(); isAll {
			named = append(named, name)
		} else {
			unnamed = append(unnamed, e)
		}
	}
	if len(collections.entries) == 0 {
		for _, database := range named {
			s.inDatabase = append(s.inDatabase, collectionPattern{database: database})
		}
		patterns, err := databasePatterns(unnamed)
		s.inCluster = patterns
		return s, err
	}

	for _, e := range collections.entries {
		start, isAll := e.literalStart()
		database, collection, namesDatabase := strings.Cut(start, ".")
		candidates := named
		switch {
		case namesDatabase && len(databases.entries) > 0 && !databases.matches(database):
			continue
		case namesDatabase && isAll:
			s.names = append(s.names, pipeline.Namespace{Database: database, Collection: collection})
			continue
		case namesDatabase:
			candidates = []string{database}
		case isAll: // Without its database, a name matches nothing.
			continue
		case len(named) == 0 || len(unnamed) > 0:
			if len(unnamed) > 0 {
				c.leave("a pattern for databases cannot be combined with one for collections; name the databases in "+collections.key, databases.key)
			}
			s.inCluster = append(s.inCluster, e.whole.String())
			continue
		}
		for _, database := range candidates {
			ways, err := e.after(database+".", "")
			if err != nil {
				return s, err
			}
			for _, way := range ways {
				s.inDatabase = append(s.inDatabase, collectionPattern{database, way.pattern})
			}
		}
	}
	return s, nil
}

// databasePatterns returns patterns for DATABASE.COLLECTION.
func databasePatterns(databases []*expression) (patterns []string, _ error) {
	for _, e := range databases {
		database, err := e.within("[^.]")
		if err != nil {
			return nil, err
		}
		patterns = append(patterns, "^"+database+`\.`)
	}
	return patterns, nil
}

func (d *draft) excludeDatabases(list nameList) error {
	if database := d.source().Database; database != "" {
		if list.matches(database) {
			return errNothingPublished
		}
		return nil
	}
	patterns, err := databasePatterns(list.entries)
	for _, pattern := range patterns {
		d.exclude(namespaceEntry(pattern))
	}
	return err
}

// excludeField reads DATABASE.COLLECTION.PATH, in whose first two names * is a wildcard.
func (d *draft) excludeField(entry string) error {
	pieces := strings.SplitN(entry, ".", 3)
	if len(pieces) < 3 {
		return errors.New("has an entry that is not DATABASE.COLLECTION.FIELD")
	}
	e, err := compile(strings.ReplaceAll(pieces[0]+`\.`+pieces[1], "*", ".*"), true)
	if err != nil {
		return err
	}
	collections, err := d.entriesFor(e)
	switch {
	case err != nil:
		return err
	case pieces[0] == "*" && pieces[1] == "*":
		collections = []string{"*"}
	case len(d.patterns) == 0 && !slices.Contains(collections, "*"):
		collections = nil
		for _, p := range d.parts {
			if e.whole.MatchString(d.namespaceOf(p).String()) {
				collections = append(collections, p.name)
			}
		}
	}
	for _, collection := range collections {
		d.addExcludedFields(collection, pieces[2])
	}
	return nil
}

func (d *draft) addExcludedFields(collections string, paths ...string) {
	fields := d.sink().ExcludeFields
	d.sink().ExcludeFields = with(fields, collections, appended(fields[collections], paths...))
}
