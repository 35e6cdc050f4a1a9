package scenarios

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tidemark-cdc/tidemark/integration"
)

// These scenarios of TestKafkaSink plant marked values in documents, take the streams through every kind of failure, and
// then check that no masked or excluded value is stored, printed or served anywhere.

const (
	// The tables mask these fields, and the topics exclude them.
	maskedMarker leakMarker = "Masked4Hw8Zr1Tn6"
	// The topics exclude this field, and no table maps it. The marker has no digits, so that it can pass for a field's name.
	excludedMarker leakMarker = "ExcludedqJyzFcxP"
	idMarker       leakMarker = "Identity9Lm2Gs7B"
	// These two must be found, which shows that the search can find something.
	ordinaryMarker leakMarker = "Ordinary6Dv1Xk8W"
	abortedMarker  leakMarker = "Aborted3Nq5Ce2Ru"
)

// The places that are searched.
const (
	leakInPostgres = "Postgres"
	leakInKafka    = "Kafka"
	leakInOutput   = "the commands' output"
	leakOnPage     = "the page"
)

// Each kind of sink is there twice. Those that park keep the process, and so the page, alive when the others halt.
const (
	leakTables = `  tables_%[1]s:
    on_bad_event: %[1]s
    postgres:
      url: %[2]q
      mask_key: 0123456789abcdef0123456789abcdef
      tables:
        orders_%[1]s:
          from: orders
          columns:
            email: {type: text, mask: sha256}
            aliases: {type: "text[]", mask: sha256}
            phone: {path: contact.phone, type: text, mask: sha256}
            contact: jsonb
            contact_text: {path: former, type: text}
            former_phone: {path: former.phone, type: text, mask: sha256}
            note: text
            code: text
            n: integer
          children:
            cards_%[1]s: {path: cards, columns: {number: {type: text, mask: sha256}, year: integer}}
`
	leakConstraints = `
create table orders_%[1]s (id text primary key, email text unique, aliases text[], phone text, contact jsonb, contact_text text,
	former_phone text, note text not null, code text unique, n integer check (n < 100));
create table cards_%[1]s (parent_id text, position integer, number text, year integer check (year > 2000), primary key (parent_id, position))`
	leakTopics = `  topics_%[1]s:
    on_bad_event: %[1]s
    kafka:
      brokers: %[2]q
      collections: [orders]
      format: %[3]s
      topic_prefix: %[1]s
      partitions: 1
      topic_config: {max.message.bytes: 20000}
      exclude_fields: {orders: [email, aliases, contact.phone, former.phone, cards.number, ssn, ssn_of, pin]}
`
)

// leakSearch runs streams into tables and topics, and searches everything that they store, print and serve.
type leakSearch struct {
	t   *testing.T
	env *env
	// earlierTopics belong to the scenarios that used the broker before.
	earlierTopics []string
	running       *integration.Process
	// processes has every command that was started, under a name for failure messages.
	processes map[string]*integration.Process
	// found has the places in which each marker was seen.
	found map[leakMarker][]string
}

func leaksNothingWithLookups(e *env) { e.searchForLeaks("tidemark", "debezium") }

func leaksNothingWithImages(e *env) {
	e.enableImages()
	e.config.Documents = "images"
	e.searchForLeaks("mongo-kafka", "tidemark")
}

func (e *env) searchForLeaks(parkingFormat, haltingFormat string) {
	e.pg = integration.StartPostgres(e.t)
	s := &leakSearch{t: e.t, env: e, earlierTopics: e.listTopics(), processes: map[string]*integration.Process{}, found: map[leakMarker][]string{}}
	e.config.Start, e.config.Lease, e.config.Extra = "", "5s", ""
	for policy, format := range map[string]string{"park": parkingFormat, "halt": haltingFormat} {
		e.sql(fmt.Sprintf(leakConstraints, policy))
		e.config.Extra += fmt.Sprintf(leakTables, policy, e.pg.URL()) + fmt.Sprintf(leakTopics, policy, e.brokers(), format)
	}
	e.abortRecord(&kgo.Record{Topic: e.topic("aborted"), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte(abortedMarker.value())}}})

	s.exerciseCopy()
	s.exerciseChanges()
	s.exerciseRebuild()
	s.exerciseTriggers()
	s.awaitPage("/status", "No sampled document has pin")
	e.stop(s.running)
	// A run that ends logs the reasons of the parked events, so the search is sure to cover those lines.
	e.wantText(s.runToEnd(4, "run", "--once"), "events were parked")
	s.runToEnd(0, "checkpoint", "skip", "tables_halt", "--yes")
	s.runToEnd(0, "checkpoint", "skip", "topics_halt", "--yes")
	s.runToEnd(0, "status")
	s.searchStored()
	s.wantNoDocumentKeyLogged()

	for marker, places := range map[leakMarker][]string{
		ordinaryMarker: {leakInPostgres, leakInKafka, leakInOutput},
		idMarker:       {leakInPostgres, leakInKafka, leakInOutput},
		abortedMarker:  {leakInKafka},
		s.nameMarker(): {leakOnPage},
	} {
		for _, place := range places {
			if !slices.Contains(s.found[marker], place) {
				e.t.Errorf("the search did not find %s in %s, where it belongs", marker, place)
			}
		}
	}
}

// nameMarker is the streams' name, which the page shows.
func (s *leakSearch) nameMarker() leakMarker { return leakMarker(s.env.config.Name) }

// leakID returns the _id of the order with that name.
func leakID(name string) string { return idMarker.value() + name }

// leakOrder returns an order that every sink accepts, with the given fields replaced.
func leakOrder(name string, changes bson.M) bson.M {
	masked, excluded := maskedMarker.value(), excludedMarker.value()
	order := bson.M{
		"_id": leakID(name), "email": masked + name, "aliases": bson.A{masked}, "contact": bson.M{"phone": masked},
		"cards": bson.A{bson.M{"number": masked, "year": 2030}}, "ssn": excluded,
		// No order has the excluded path "pin", so the warning about it looks for a similar path, and finds this one.
		"ssn_of": bson.M{string(excludedMarker): bson.M{"pin": excluded}},
		"note":   ordinaryMarker.value(), "code": name, "n": 1,
	}
	maps.Copy(order, changes)
	return order
}

// badFields returns, by name, the fields that make an order a bad event. A topic rejects only "too large", and a table
// rejects all the others.
func badFields() map[string]bson.M {
	masked := maskedMarker.value()
	return map[string]bson.M{
		"masked document":        {"email": bson.M{string(maskedMarker): masked}},
		"masked binary":          {"email": []byte(masked)},
		"masked pattern":         {"email": bson.Regex{Pattern: masked}},
		"masked array as text":   {"email": bson.A{masked}},
		"masked text as array":   {"aliases": masked},
		"masked nested array":    {"aliases": bson.A{bson.A{masked}}},
		"masked behind an array": {"contact": bson.A{bson.M{"phone": masked}}},
		"around a masked value":  {"former": bson.M{"phone": masked}},
		"masked and not unique":  {"email": masked + "first"},
		"sibling of a bad type":  {"n": ordinaryMarker.value()},
		"sibling fails a check":  {"n": 100},
		"sibling is null":        {"note": nil},
		"sibling is not unique":  {"code": "first"},
		"child's masked value":   {"cards": bson.A{bson.M{"number": bson.M{"digits": masked}}}},
		"child fails a check":    {"cards": bson.A{bson.M{"number": masked, "year": 1999}}},
		"child is no array":      {"cards": bson.M{"number": masked}},
		"child is nested":        {"cards": bson.A{bson.A{bson.M{"number": masked}}}},
		"too large":              {"noise": randomBytes(30_000)},
	}
}

func (s *leakSearch) insertOrder(name string, changes bson.M) {
	s.t.Helper()
	_, err := s.env.orders.InsertOne(s.t.Context(), leakOrder(name, changes))
	s.env.must(err)
}

func (s *leakSearch) updateOrder(name string, update bson.M) {
	s.t.Helper()
	_, err := s.env.orders.UpdateByID(s.t.Context(), leakID(name), update)
	s.env.must(err)
}

func (s *leakSearch) exerciseCopy() {
	s.insertOrder("first", nil)
	for name, fields := range badFields() {
		s.insertOrder("the copy: "+name, fields) // These _ids sort after "first", so that order keeps its unique values.
	}
	s.startStreams("text")
	s.awaitBadEvents()
	s.searchAll()

	s.env.stop(s.running)
	s.runToEnd(0, "checkpoint", "skip", "tables_halt", "--yes")
	s.runToEnd(0, "checkpoint", "skip", "topics_halt", "--yes")
	s.runToEnd(0, "dlq", "drop", "tables_park")
	s.runToEnd(0, "dlq", "drop", "topics_park")
	_, err := s.env.orders.DeleteMany(s.t.Context(), bson.M{"_id": bson.M{"$ne": leakID("first")}})
	s.env.must(err)
	s.runToEnd(0, "run", "--once")
	if s.env.config.Documents == "images" {
		// The delete of the large order holds that order as its before-image, so the topic's stream has parked it too.
		s.searchStored()
		s.env.wantText(s.runToEnd(0, "dlq", "list", "topics_park"), "the delete of")
		s.runToEnd(0, "dlq", "drop", "topics_park")
	}
}

func (s *leakSearch) exerciseChanges() {
	s.startStreams("json")
	masked, excluded := maskedMarker.value(), excludedMarker.value()
	s.insertOrder("second", nil)
	for _, update := range []bson.M{
		{"$set": bson.M{"email": masked + "changed", "ssn": excluded + "changed", "cards.0.number": masked + "changed"}},
		{"$set": bson.M{"contact.phone": masked + "changed", "ssn_of." + string(excludedMarker): bson.M{"0": excluded}}},
		{"$set": bson.M{"ssn_of." + string(excludedMarker) + ".0": bson.A{excluded, excluded}}},
		{"$push": bson.M{"aliases": masked, "cards": bson.M{"number": masked, "year": 2031}}},
		{"$unset": bson.M{"ssn_of." + string(excludedMarker): 1}},
	} {
		s.updateOrder("second", update)
	}
	_, err := s.env.orders.ReplaceOne(s.t.Context(), bson.M{"_id": leakID("second")}, leakOrder("second", nil))
	s.env.must(err)
	for name, fields := range badFields() {
		s.insertOrder("updated: "+name, nil)
		s.updateOrder("updated: "+name, bson.M{"$set": fields})
	}
	s.awaitBadEvents()
	s.runToEnd(0, "dlq", "retry", "tables_park")
	s.runToEnd(0, "dlq", "retry", "topics_park")
	s.searchAll()
}

func (s *leakSearch) exerciseRebuild() {
	s.env.sql(`update orders_park set email = null, contact = null`) // This gives verify differences to report.
	s.runToEnd(3, "verify", "tables_park")
	s.runToEnd(0, "rebuild", "tables_park")
	s.runToEnd(0, "rebuild", "topics_park")
	s.awaitBadEvents()
	s.searchAll()
}

// exerciseTriggers makes a trigger quote its row in an error. The error codes are not those of a bad event, so the
// stream keeps retrying.
func (s *leakSearch) exerciseTriggers() {
	s.env.sql(`create function quote_row() returns trigger language plpgsql as
		$$ begin raise 'refused: % %', old, new using errcode = tg_argv[0]; end $$`)
	refuse := func(code, trigger string, provoke func()) {
		s.env.sql(fmt.Sprintf(`create %s for each row execute function quote_row('%s')`, trigger, code))
		provoke()
		s.awaitPage("/status", "SQLSTATE "+code)
		s.searchStored()
		s.env.sql(`drop trigger refuse on orders_park`)
	}
	for i, c := range []struct{ code, trigger string }{
		{"53100", "trigger refuse before insert on orders_park"},
		{"2200H", "constraint trigger refuse after insert on orders_park initially deferred"},
	} {
		refuse(c.code, c.trigger, func() { s.insertOrder(fmt.Sprint("triggered ", i), nil) })
		s.env.awaitTrue(fmt.Sprintf(`select exists (select from orders_park where code = 'triggered %d')`, i))
	}

	// When a repair cannot delete a row, the error belongs to no event.
	_, err := s.env.pg.Pool().Exec(s.t.Context(), `insert into orders_park (id, note) values ($1, '')`, leakID("stray"))
	s.env.must(err)
	var repair *integration.Process
	refuse("23001", "trigger refuse before delete on orders_park", func() { repair = s.launch("verify", "tables_park", "--repair") })
	s.env.awaitExit(repair, 3)
	s.searchPage()
}

// launch starts a command at debug level, and keeps its output for the search.
func (s *leakSearch) launch(args ...string) *integration.Process {
	s.t.Helper()
	p := integration.StartProcess(s.t, s.env.command(slices.Concat(args, []string{"--log-level", "debug"})...))
	s.processes[fmt.Sprintf("command %d, %v", len(s.processes), args)] = p
	return p
}

func (s *leakSearch) runToEnd(code int, args ...string) (output string) {
	s.t.Helper()
	return s.env.awaitExit(s.launch(args...), code)
}

func (s *leakSearch) startStreams(logFormat string) {
	s.t.Helper()
	s.running = s.env.launch("--log-format", logFormat, "--log-level", "debug")
	s.processes["run, logging "+logFormat] = s.running
	s.env.pages[s.running].awaitStream("the status page", func(servedStream) bool { return true })
}

// awaitBadEvents waits until the two parking streams have parked every bad order, and the other two have halted.
func (s *leakSearch) awaitBadEvents() {
	s.t.Helper()
	for sink, count := range map[string]int{"tables_park": len(badFields()) - 1, "topics_park": 1} {
		s.awaitPage("/metrics", fmt.Sprintf("tidemark_parked_events{stream=\"%s/%s\"} %d\n", s.env.config.Name, sink, count))
	}
	s.awaitPage("/readyz", "tables_halt is halted: bad-event")
	s.awaitPage("/readyz", "topics_halt is halted: bad-event")
}

// awaitPage waits until a route has the text, and searches all that is served on the way.
func (s *leakSearch) awaitPage(route, text string) {
	s.t.Helper()
	integration.Eventually(s.t, route+" to have "+text, func() error {
		replies := s.searchPage()
		if !strings.Contains(replies[route], text) {
			return fmt.Errorf("/status is %s", replies["/status"])
		}
		return nil
	})
}

func (s *leakSearch) searchPage() map[string]string {
	s.t.Helper()
	replies := s.env.dumpEveryRoute(s.env.pages[s.running])
	s.search(leakOnPage, replies)
	return replies
}

// searchAll runs each command that reports on the streams, and then searches every place.
func (s *leakSearch) searchAll() {
	s.t.Helper()
	for _, args := range [][]string{{"status"}, {"check"}, {"verify"}, {"dlq", "list"}} {
		for _, flags := range [][]string{nil, {"--json"}} {
			p := s.launch(slices.Concat(args, flags)...)
			p.Wait() // The exit code varies, because two streams are halted.
			s.env.wantText(p.Output(), "tables_park", "topics_park")
		}
	}
	s.searchPage()
	s.searchStored()
}

func (s *leakSearch) searchStored() {
	s.t.Helper()
	s.search(leakInPostgres, s.env.dumpEveryTable())
	own := slices.DeleteFunc(s.env.listTopics(), func(topic string) bool { return slices.Contains(s.earlierTopics, topic) })
	s.search(leakInKafka, s.env.dumpUncommitted(own))
	output := map[string]string{}
	for name, p := range s.processes {
		output[name] = p.Output()
	}
	s.search(leakInOutput, output)
}

// wantNoDocumentKeyLogged looks for the _id as a resume token encodes it. On a sharded cluster the token also holds the
// shard key, which may be a masked field. Only `status --json` may print the token.
func (s *leakSearch) wantNoDocumentKeyLogged() {
	s.t.Helper()
	inToken := encodedMarkers{{"in a resume token", fmt.Sprintf("%X", idMarker)}}
	for name, p := range s.processes {
		if found := inToken.findIn(p.Output()); found != "" && !strings.HasSuffix(name, "[status --json]") {
			s.t.Errorf("%s has printed a document key %s", name, found)
		}
	}
}

// search records which markers a place holds, and reports the first occurrence of each one that it must not hold.
func (s *leakSearch) search(place string, texts map[string]string) {
	s.t.Helper()
	forbidden, allowed := []leakMarker{maskedMarker, excludedMarker}, []leakMarker{idMarker, ordinaryMarker, abortedMarker}
	if place == leakOnPage {
		forbidden, allowed = append(forbidden, idMarker, ordinaryMarker), []leakMarker{s.nameMarker()}
	}
	for _, marker := range slices.Concat(forbidden, allowed) {
		if slices.Contains(s.found[marker], place) {
			continue
		}
		spellings := marker.encodings()
		for name, text := range texts {
			found := spellings.findIn(text)
			if found == "" {
				continue
			}
			s.found[marker] = append(s.found[marker], place)
			if slices.Contains(forbidden, marker) {
				s.t.Errorf("%s has leaked to %s: %s has %s", marker, place, name, found)
			}
			break
		}
	}
}
