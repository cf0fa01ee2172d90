// Sequelize against the empty database whose URL is in DATABASE_URL.

import assert from "node:assert/strict";
import { DataTypes, Op, Sequelize } from "sequelize";

const sequelize = new Sequelize(process.env.DATABASE_URL, { logging: false });
const Author = sequelize.define("author", {
  email: { type: DataTypes.STRING(60), unique: true, allowNull: false },
  mood: { type: DataTypes.ENUM("sad", "glad"), defaultValue: "glad" },
  tags: DataTypes.ARRAY(DataTypes.TEXT),
  profile: { type: DataTypes.JSONB, comment: "Free form" },
  active: DataTypes.RANGE(DataTypes.INTEGER),
});
const Book = sequelize.define("book", { title: DataTypes.TEXT }, { indexes: [{ fields: ["title"] }] });
Author.hasMany(Book, { onDelete: "CASCADE" });
await sequelize.sync({ force: true });
await sequelize.sync({ alter: true });

const ann = { email: "ann@example.com", tags: ["a"], profile: { vip: true }, active: [1, 5], books: [{ title: "One" }] };
await sequelize.transaction((transaction) => Author.create(ann, { include: Book, transaction }));
await Author.upsert({ email: ann.email, mood: "sad" }, { conflictFields: ["email"] });
const where = { tags: { [Op.contains]: ["a"] }, "profile.vip": true, active: { [Op.contains]: 3 } };
const { count, rows } = await Author.findAndCountAll({ where, include: Book, limit: 5 });
assert.deepEqual([count, rows[0].mood, rows[0].books[0].title], [1, "sad", "One"]);

// It does this through a function in pg_temp.
const [, isNew] = await Author.findOrCreate({ where: { email: "bob@example.com" } });
assert.ok(isNew);

const schema = sequelize.getQueryInterface();
const { email, profile, mood } = await schema.describeTable("authors");
assert.deepEqual([email.type, profile.comment, mood.special], ["CHARACTER VARYING(60)", "Free form", ["sad", "glad"]]);
assert.deepEqual((await schema.showIndex("books")).map((index) => index.name), ["books_pkey", "books_title"]);
assert.equal((await schema.getForeignKeyReferencesForTable("books"))[0].referencedTableName, "authors");
await schema.dropAllTables();
await schema.dropAllEnums();
await sequelize.close();
