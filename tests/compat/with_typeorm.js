// TypeORM against the empty database whose URL is in DATABASE_URL.

import assert from "node:assert/strict";
import { ArrayContains, DataSource, EntitySchema } from "typeorm";

function entities(moods, titleLength) {
  const author = new EntitySchema({
    name: "author",
    columns: {
      id: { type: "uuid", primary: true, generated: "uuid" },
      email: { type: "citext", unique: true, comment: "For receipts" },
      mood: { type: "enum", enum: moods, default: "glad" },
      tags: { type: "text", array: true, default: () => "'{}'" },
      profile: { type: "jsonb", nullable: true },
      joined: { type: "timestamptz", createDate: true },
    },
    relations: { books: { type: "one-to-many", target: "book", inverseSide: "author", cascade: true } },
  });
  const book = new EntitySchema({
    name: "book",
    columns: {
      id: { type: "int", primary: true, generated: true },
      title: { type: "varchar", length: titleLength },
      price: { type: "numeric", precision: 6, scale: 2, default: 1 },
    },
    relations: { author: { type: "many-to-one", target: "author", onDelete: "CASCADE" } },
    indices: [{ columns: ["price"] }],
    checks: [{ expression: "price > 0" }],
  });
  return [author, book];
}

async function open(moods, titleLength) {
  const options = { type: "postgres", url: process.env.DATABASE_URL, synchronize: true };
  const source = await new DataSource({ ...options, entities: entities(moods, titleLength) }).initialize();
  // What it reads back from the catalog is what it asked for.
  assert.deepEqual((await source.driver.createSchemaBuilder().log()).upQueries, []);
  return source;
}

let source = await open(["sad", "glad"], 40);
await source.transaction(async (manager) => {
  await manager.save("author", { email: "Ann@example.com", tags: ["a"], books: [{ title: "One" }, { title: "Two" }] });
});
await source.getRepository("author").upsert({ email: "ann@example.com", profile: { vip: true } }, ["email"]);
const query = { where: { tags: ArrayContains(["a"]) }, relations: { books: true }, take: 5 };
const [[ann], count] = await source.getRepository("author").findAndCount(query);
assert.deepEqual([count, ann.mood, ann.profile, ann.books.length], [1, "glad", { vip: true }, 2]);
await source.getRepository("book").clear();
await source.destroy();

source = await open(["sad", "glad", "calm"], 80);
await source.getRepository("author").update(ann.id, { mood: "calm" });
assert.equal(await source.getRepository("author").countBy({ mood: "calm" }), 1);
await source.dropDatabase();
await source.destroy();
