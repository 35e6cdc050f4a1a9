package fromconnector

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func regexRouter(alias, regex, replacement string) string {
	return fmt.Sprintf("\ntransforms.%[1]s.type=KAFKA.RegexRouter\ntransforms.%[1]s.regex=%[2]s\ntransforms.%[1]s.replacement=%[3]s\n", alias, regex, replacement)
}

// Each case lists NAMESPACE=TOPIC as the connector has it, with - for a collection that it does not publish.
func TestCollectionsGetTheConnectorsTopics(t *testing.T) {
	const topicIs = "predicates=p\npredicates.p.type=KAFKA.predicates.TopicNameMatches\npredicates.p.pattern="
	for _, tc := range []struct{ settings, want string }{
		{debezium, "a.b=cdc.a.b"},
		{twoCollections, "shop.orders=cdc.shop.orders shop.orders_old=- crm.orders=-"},
		{debezium + "collection.include.list=shop.orders, crm[.]leads", "shop.orders=cdc.shop.orders crm.leads=cdc.crm.leads shop.leads=-"},
		{debezium + `collection.include.list=shop\.ord.*,shop.(a|b)`, "shop.ORDERS=cdc.shop.ORDERS shop.word=- shop.a=cdc.shop.a shop.ab=-"},
		{debezium + `collection.include.list=shop.*`, "shop.a=cdc.shop.a shopping.a=cdc.shopping.a crm.shop=-"},
		{debezium + `collection.include.list=t\d{1\,2}\.a|x\.y`, "t12.a=cdc.t12.a t123.a=- x.y=cdc.x.y x.yy=-"},
		{wholeDatabase + `collection.include.list=shop.*,crm.a`, "shop.a=cdc.shop.a shopping.a=- crm.a=-"},
		{debezium + "database.include.list=a,b\n" + `collection.include.list=.*\.orders`, "a.orders=cdc.a.orders b.orders=cdc.b.orders c.orders=- a.x=-"},
		{debezium + "database.include.list=shop,t_.*", "shop.a=cdc.shop.a T_1.a=cdc.T_1.a shops.a=- x.t_1.a=-"},
		{debezium + "database.exclude.list=.*test\ncollection.exclude.list=shop.audit", "a_test.a=- a.test=cdc.a.test shop.Audit=- shop.audits=cdc.shop.audits"},
		{wholeDatabase + `collection.exclude.list=.*\.tmp_.*`, "shop.tmp_1=- shop.a=cdc.shop.a"},
		{debezium + "database.exclude.list=logs\ncollection.exclude.list=crm.a", "logs.a=- shop.logs.old=cdc.shop.logs.old crm.a=- x.crm.a=cdc.x.crm.a"},
		{wholeDatabase + `collection.exclude.list=shop\..*\.files`, "shop.fs.files=- shop.files=cdc.shop.files"},
		{wholeDatabase + `collection.exclude.list=shop\.shop.*`, "shop.shops=- shop.a=cdc.shop.a"},
		{debezium + "topic.delimiter=-\ncollection.include.list=shop.büro", "shop.büro=cdc-shop-b_ro"},
		{debezium + "filters.match.mode=literal\ncollection.include.list=shop.a+", "shop.a+=cdc.shop.a_ shop.aa=-"},
		{debezium + "capture.scope=database\ncapture.target=shop", "shop.a=cdc.shop.a crm.a=-"},
		{debezium + "topic.prefix=\nmongodb.name=old\ncollection.whitelist=shop.a", "shop.a=old.shop.a shop.b=-"},
		{wholeDatabase + "topic.delimiter=-", "shop.a=cdc-shop-a shop.büro=cdc-shop-b_ro"},

		{twoCollections + "transforms=r" + regexRouter("r", `([^.]+)\.([^.]+)\.([^.]+)`, "$3"), "shop.orders=orders shop.customers=customers"},
		{twoCollections + "transforms=r" + regexRouter("r", `cdc\.(.*?)`, "x-$1"), "shop.orders=x-shop.orders"},
		{twoCollections + "transforms=r" + regexRouter("r", `orders`, "x"), "shop.orders=cdc.shop.orders"},
		{wholeDatabase + "transforms=r" + regexRouter("r", `([^.]+)\.([^.]+)\.([^.]+)`, "$2_$3"), "shop.a=shop_a shop.a.b=cdc.shop.a.b shop.a+b=shop_a_b"},
		{wholeDatabase + "transforms=r" + regexRouter("r", `.*\.(?<last>.*)`, "${last}.v1"), "shop.a=a.v1 shop.a.b=b.v1"},
		{debezium + "transforms=r" + regexRouter("r", `cdc\.tenant_(\d+)\.(.*)`, "$2.$10"), "tenant_7.a=a.70 shop.a=cdc.shop.a"},
		{wholeDatabase + "transforms=r,s" + regexRouter("r", `cdc\.shop\.a(.*)`, "x.$1") + regexRouter("s", `(.*)`, "p.$1"), "shop.ab=p.x.b shop.b=p.cdc.shop.b"},
		{wholeDatabase + "transforms=r\ntransforms.r.predicate=p\ntransforms.r.negate=true\n" + topicIs + ".*audit" + regexRouter("r", ".*", "all"),
			"shop.a=all shop.x_audit=cdc.shop.x_audit"},
		{wholeDatabase + "transforms=f\ntransforms.f.type=KAFKA.Filter\ntransforms.f.predicate=p\n" + topicIs + ".*audit", "shop.a=cdc.shop.a shop.audit=-"},
		{twoCollections + "transforms=f\ntransforms.f.type=KAFKA.Filter\ntransforms.f.predicate=p\n" + topicIs + ".*orders", "shop.orders=- shop.customers=cdc.shop.customers"},
		{mongoKafkaShop + "transforms=f\ntransforms.f.type=KAFKA.Filter\ntransforms.f.predicate=p\n" + topicIs + "__mongodb_heartbeats", "shop.a=shop.a"},

		{mongoKafka, "a.b=a.b"},
		{mongoKafkaShop + "collection=a\ntopic.prefix=p\ntopic.suffix=s\ntopic.separator=-", "shop.a=p-shop-a-s shop.b=-"},
		{mongoKafkaShop + "topic.prefix=p\n" + `topic.namespace.map={"*": "rest", "/.*\\.t_.*": "t{sep_coll}", "shop.t_a": "first", "crm.a": "x"}`,
			"shop.t_a=p.first shop.t_b=p.t.t_b shop.c=p.rest"},
		{mongoKafka + `topic.namespace.map={"shop": "store", "shop.a": "first", "crm": ""}`, "shop.a=first shop.b=store.b crm.a=crm.a"},
		{mongoKafkaShop + `pipeline=[{"$match": {"ns.coll": {"$in": ["a", "b"]}}}]`, "shop.a=shop.a shop.b=shop.b shop.c=-"},
		{mongoKafkaShop + `pipeline=[{$match: {'ns.coll': {$nin: ['a']},}}]`, "shop.a=- shop.c=shop.c"},
		{mongoKafkaShop + `pipeline=[{"$match": {"ns.coll": {"$regex": /^(a|b)$|x/}}}]`, "shop.a=shop.a shop.ab=- shop.axb=shop.axb"},
		{mongoKafka + `pipeline=[{"$match": {"$or": [{"ns.db": "a", "ns.coll": "x"}, {"ns": {"db": "b", "coll": "y"}}]}}]`, "a.x=a.x b.y=b.y a.y=- c.x=-"},
		{mongoKafka + `pipeline=[{"$match": {"ns.db": {"$regex": "^t_"}, "ns.coll": "orders"}}]`, "t_1.orders=t_1.orders t_1.x=- at_1.orders=-"},
		{mongoKafka + `pipeline=[{"$match": {"ns.db": {"$ne": "logs"}}}]`, "logs.a=- shop.a=shop.a shop.logs.old=shop.logs.old"},
		{mongoKafka + `pipeline=[{"$match": {"$or": [{"ns.db": {"$ne": "a"}}, {"ns.coll": {"$ne": "x"}}]}}]`, "a.x=- a.y=a.y b.a.x=b.a.x"},
	} {
		c := convert(t, settingsOf(tc.settings), Options{})
		if len(c.Left) > 0 {
			t.Errorf("%s\nleft %v", tc.settings, c.Left)
		}
		for pair := range strings.FieldsSeq(tc.want) {
			namespace, want, _ := strings.Cut(pair, "=")
			if got := c.topicOf(t, namespace); got != want {
				t.Errorf("%s\n%s has the topic %s, want %s\n%s", tc.settings, namespace, got, want, c.File)
			}
		}
	}
}

func TestRemaindersMatchAsTheWholeExpressionDoes(t *testing.T) {
	pieces := rapid.SampledFrom([]string{
		`a`, `b`, `\.`, `.`, `.*`, `(.*)`, `(.+)`, `(.*?)`, `([^.]+)`, `(a|ab)`, `(?:a\.|b)`, `(a(b*))`, `(b)?`, `[ab]{1,2}`, `(?:ab)*`, `(\w*\.)`,
	})
	text := func(least int) *rapid.Generator[string] {
		return rapid.StringOfN(rapid.RuneFrom([]rune("ab.")), least, 4, -1)
	}
	rapid.Check(t, func(t *rapid.T) {
		e, err := compile(strings.Join(rapid.SliceOfN(pieces, 1, 4).Draw(t, "pieces"), ""), false)
		if err != nil {
			t.Fatal(err)
		}
		prefix := text(0).Draw(t, "prefix")
		ways, err := e.after(prefix, "{end}")
		if err != nil {
			t.Fatal(err)
		}
		for _, end := range rapid.SliceOfN(text(1), 20, 20).Draw(t, "ends") {
			if got, want := groupsOf(ways, end), e.whole.FindStringSubmatch(prefix+end); fmt.Sprintf("%q", got) != fmt.Sprintf("%q", want) {
				t.Fatalf("%s on %q and %q gives %q, want %q; the remainders are %v", e.whole, prefix, end, got, want, ways)
			}
		}
	})
}

// groupsOf does with remainders what a sink does with routes.
func groupsOf(ways []remainder, end string) (groups []string) {
	for _, way := range ways {
		matched := regexp.MustCompile(way.pattern).FindStringSubmatch(end)
		if matched == nil {
			continue
		}
		placeholders := []string{"{end}", end}
		for i, text := range matched {
			placeholders = append(placeholders, fmt.Sprintf("{%d}", i), text)
		}
		for _, template := range way.groups {
			groups = append(groups, strings.NewReplacer(placeholders...).Replace(template))
		}
		return groups
	}
	return nil
}
