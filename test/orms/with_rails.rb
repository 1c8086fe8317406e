# The shop of test/t/orms.pl, in Rails's Active Record.
require "active_record"
require "stringio"

RELEASE, LAYOUT = Integer(ARGV[0]), ARGV[1]
JANUARY, FEBRUARY = Date.new(2030, 1, 5), Date.new(2030, 2, 5)

ActiveRecord::Base.establish_connection(adapter: "postgresql", database: ENV["PGDATABASE"])
ActiveRecord::Migration.verbose = false
ActiveRecord::SchemaDumper.ignore_tables = [/\Aorders_/]

class Order < ActiveRecord::Base
  has_many :items
end

class Item < ActiveRecord::Base
end

class CreateShop < ActiveRecord::Migration[6.1]
  def change
    create_table :orders, options: ("PARTITION BY RANGE (day)" unless LAYOUT == "plain") do |t|
      t.string :ref, limit: 20, null: false, index: { unique: true }
      t.date :day, null: false
      t.integer :total, null: false
      t.text :coupon
    end
    create_table :items do |t|
      t.references :order, null: false, foreign_key: { on_delete: :cascade }
    end
  end
end

class RestrictCoupons < ActiveRecord::Migration[6.1]
  disable_ddl_transaction!

  def change
    reversible do |direction|
      direction.up { change_column :orders, :ref, :string, limit: 40 }
      direction.down { change_column :orders, :ref, :string, limit: 20 }
    end
    add_index :orders, :coupon, unique: true, algorithm: :concurrently
  end
end

def migrate(direction = :up, version = RELEASE)
  all = [CreateShop.new("CreateShop", 1), RestrictCoupons.new("RestrictCoupons", 2)]
  ran = ActiveRecord::Migrator.new(direction, all, ActiveRecord::SchemaMigration, version).migrate
  Order.reset_column_information
  ran.empty? ? "nothing" : "changes"
end

def dump_schema
  ActiveRecord::SchemaDumper.dump(ActiveRecord::Base.connection, StringIO.new).string
end

def refusal(model, **values)
  model.create!(values)
  "accepted"
rescue ActiveRecord::RecordNotUnique, ActiveRecord::InvalidForeignKey => error
  error.cause.result.error_field(PG::PG_DIAG_SQLSTATE)
end

def install
  puts "first migration: #{migrate}"
  puts "after the first: #{migrate}"
end

def work
  a = Order.create!(ref: "a", day: JANUARY, total: 10, coupon: "spring", items: [Item.new])
  b = Order.create!(ref: "b", day: FEBRUARY, total: 20, items: [Item.new, Item.new])
  a.update!(total: 11)
  puts "saved: #{Order.find_by!(ref: "a").total}"
  puts "same id: #{refusal(Order, id: a.id, ref: "c", day: FEBRUARY, total: 0)}"
  puts "same ref: #{refusal(Order, ref: "a", day: FEBRUARY, total: 0)}"
  puts "orphan: #{refusal(Item, order_id: -1)}"

  Order.insert_all(["a", "b", *0...50].map { |ref| { ref: ref, day: FEBRUARY, total: 100 } })
  puts "skipped: #{Order.count} #{a.reload.total}"

  # This sets every column, so it moves "a" to another partition.
  rows = ["a", "b", *0...98].map { |ref| { ref: ref, day: FEBRUARY, total: 7 } }
  Order.upsert_all(rows, unique_by: :ref)
  puts "upserted: #{Order.count} #{Order.sum(:total)}"
  a.with_lock { a.update!(total: 12) }
  puts "locked and changed: #{a.reload.total}"

  b.update!(day: JANUARY)
  counted = Order.joins(:items).group(:id).order(:ref).select("orders.*, count(*) AS n")
  puts "grouped: #{counted.map { |order| "#{order.ref}=#{order.n}" }.join(" ")}"
  b.destroy!
  puts "items left: #{Item.count}"
end

# Four clients take a step for each of twelve keys.  Two are in each month.
def race
  (0...12).flat_map do |key|
    clients = ([JANUARY, FEBRUARY] * 2).map do |day|
      Thread.new { ActiveRecord::Base.connection_pool.with_connection { yield key, day } }
    end
    clients.map(&:value)
  end
end

def compete
  got = race do |key, day|
    Order.transaction { Order.create_with(day: day, total: 0).create_or_find_by!(ref: "new#{key}") }
  end
  puts "raced to create: #{got.uniq.size} #{got.count(&:previously_new_record?)}"
  race do |key, day|
    order = Order.create_with(day: day, total: 0).create_or_find_by!(ref: "count#{key}")
    order.with_lock { order.update!(total: order.total + 1) }
  end
  counted = Order.where("ref LIKE 'count%'")
  puts "raced to count: #{counted.count} #{counted.sum(:total)}"
end

def upgrade
  puts "second migration: #{migrate}"
  puts "after the second: #{migrate}"
  puts "same coupon: #{refusal(Order, ref: "c", day: JANUARY, total: 0, coupon: "spring")}"
  unique = Order.connection.indexes(:orders).select(&:unique).flat_map(&:columns)
  puts "keys: #{[Order.primary_key, *unique].sort.join(" ")}"
  File.write("schema.rb", dump_schema)

  migrate(:down, 1)
  puts "rolled back: #{refusal(Order, ref: "c", day: JANUARY, total: 0, coupon: "spring")}"
  Order.connection.truncate_tables("orders", "items")
  puts "emptied: #{Order.count} #{Item.count}"

  # As for a test database.  schema.rb knows no partitions, so it makes plain tables.
  migrate(:down, 0)
  load "./schema.rb"
  puts "schema: #{dump_schema.inspect}"
end

if RELEASE == 1
  install
else
  work
  compete
  upgrade
end
