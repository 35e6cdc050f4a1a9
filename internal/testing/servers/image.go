package servers

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
)

// MongoImage is one database of a replica set, with the set's id and its history. A set that is started from
// it accepts the resume tokens that the original gave out.
type MongoImage struct {
	Database string `bson:"database"`
	// Config is the set's configuration, which holds its id.
	Config      bson.M            `bson:"config"`
	Collections []CollectionImage `bson:"collections"`
	Oplog       []bson.Raw        `bson:"oplog"`
}

// CollectionImage is a collection with no options and no indexes of its own.
type CollectionImage struct {
	Name      string      `bson:"name"`
	UUID      bson.Binary `bson:"uuid"`
	Documents []bson.Raw  `bson:"documents"`
}

// TakeMongoImage reads a database that nothing is writing.
func TakeMongoImage(ctx context.Context, db *mongo.Database) (*MongoImage, error) {
	image, local := &MongoImage{Database: db.Name()}, db.Client().Database("local")
	if err := local.Collection("system.replset").FindOne(ctx, bson.M{}).Decode(&image.Config); err != nil {
		return nil, err
	}
	delete(image.Config, "members")
	collections, err := db.ListCollectionSpecifications(ctx, bson.M{})
	if err != nil {
		return nil, err
	}
	for _, c := range collections {
		documents, err := findAll(ctx, db.Collection(c.Name), bson.M{})
		if err != nil {
			return nil, err
		}
		image.Collections = append(image.Collections, CollectionImage{Name: c.Name, UUID: *c.UUID, Documents: documents})
	}
	own := bson.Regex{Pattern: "^" + db.Name() + `\.`}
	image.Oplog, err = findAll(ctx, local.Collection("oplog.rs"), bson.M{"$or": []bson.M{{"op": "n"}, {"ns": own}, {"o.applyOps.ns": own}}})
	return image, err
}

func findAll(ctx context.Context, c *mongo.Collection, filter bson.M) (all []bson.Raw, err error) {
	cursor, err := c.Find(ctx, filter)
	if err != nil {
		return nil, err
	}
	return all, cursor.All(ctx, &all)
}

// restore fills the first member's files from an image. Only a mongod that is in no set may write the oplog.
func (rs *ReplicaSet) restore(ctx context.Context, program string, image *MongoImage) error {
	member := rs.members[0]
	alone := newNode(rs.dir, "restoring", program, []string{"--dbpath", rs.dir.Path(member.name), "--wiredTigerCacheSizeGB", fmt.Sprint(defaultCacheGB)})
	defer alone.close()
	if err := alone.open(ctx, nil); err != nil {
		return err
	}
	member.port = alone.port
	local := alone.client.Database("local")
	err := local.RunCommand(ctx, command("create", "oplog.rs", bson.M{"capped": true, "size": 1 << 30})).Err()
	if err != nil {
		return err
	}
	config := bson.M{"members": []bson.M{{"_id": 0, "host": member.addr()}}}
	for key, value := range image.Config {
		config[key] = value
	}
	_, configErr := local.Collection("system.replset").InsertOne(ctx, config)
	_, oplogErr := local.Collection("oplog.rs").InsertMany(ctx, slices.Clone(image.Oplog))
	if err := errors.Join(configErr, oplogErr); err != nil {
		return err
	}
	for _, c := range image.Collections {
		operations := []bson.M{{"op": "c", "ns": image.Database + ".$cmd", "ui": c.UUID, "o": bson.M{"create": c.Name}}}
		if err := alone.run(ctx, command("applyOps", operations, nil)); err != nil {
			return err
		}
		if _, err := alone.client.Database(image.Database).Collection(c.Name).InsertMany(ctx, c.Documents); err != nil {
			return err
		}
	}
	return alone.run(ctx, command("fsync", 1, nil))
}
