# Rails' Active Record against the empty database whose URL is in DATABASE_URL.

require "active_record"
require "stringio"

def expect(found, wanted)
  raise "expected #{wanted.inspect}, found #{found.inspect}" unless found == wanted
end

ActiveRecord::Base.establish_connection(ENV.fetch("DATABASE_URL"))
ActiveRecord::Migration.verbose = false
ActiveRecord::Schema.define(version: 1) do
  enable_extension "pgcrypto"
  enable_extension "citext"
  create_table :authors, comment: "Who writes" do |t|
    t.citext :email, null: false, index: { unique: true }
    t.string :tags, array: true, default: []
    t.jsonb :profile, default: {}
    t.inet :address
    t.daterange :active
    t.integer :lock_version, default: 0
    t.timestamps
  end
  create_table :books, id: :uuid do |t|
    t.references :author, null: false, foreign_key: { on_delete: :cascade }
    t.string :title, limit: 40
    t.decimal :price, precision: 6, scale: 2
    t.check_constraint "price > 0", name: "priced"
  end
  add_index :authors, :profile, using: :gin
  add_index :books, "lower(title)", name: "by_title", where: "price > 1"
  rename_column :books, :title, :name
  change_column :books, :name, :text
  rename_table :books, :volumes
end

class Author < ActiveRecord::Base
  has_many :volumes
end

class Volume < ActiveRecord::Base
  belongs_to :author
end

season = Date.new(2024, 1, 1)...Date.new(2024, 2, 1)
ann = Author.create!(email: "Ann@example.com", tags: %w[a b], profile: { vip: true }, address: "10.0.0.1", active: season)
ann.volumes.create!([{ name: "One", price: 2.5 }, { name: "Two", price: 4 }])
expect(Author.find_by(email: "ann@EXAMPLE.com").slice(:tags, :profile, :active).values, [%w[a b], { "vip" => true }, season])
expect(Author.joins(:volumes).group(:email).sum(:price), { "Ann@example.com" => 6.5 })

Author.transaction do
  ann.lock!.update!(tags: ["c"])
  Author.transaction(requires_new: true) do
    Author.create!(email: "ANN@example.com")
    raise "the unique index let a duplicate in"
  end
rescue ActiveRecord::RecordNotUnique
  expect(Author.count, 1)
end
Author.upsert_all([{ email: "ann@example.com", tags: ["d"], created_at: Time.now, updated_at: Time.now }], unique_by: :email)
expect(Author.pluck(:tags), [["d"]])

connection = ActiveRecord::Base.connection
expect(connection.pk_and_sequence_for("authors").map(&:to_s), %w[id public.authors_id_seq])
connection.reset_pk_sequence!("authors")
expect(Author.create!(email: "bob@example.com").id, ann.id + 1)

schema = ActiveRecord::SchemaDumper.dump(connection, StringIO.new).string
[
  'enable_extension "citext"', 'comment: "Who writes"', 't.string "tags", default: [], array: true', "using: :gin",
  'create_table "volumes", id: :uuid', 'name: "priced"', 'add_foreign_key "volumes", "authors", on_delete: :cascade'
].each { |line| raise "the schema lacks #{line}:\n#{schema}" unless schema.include?(line) }
