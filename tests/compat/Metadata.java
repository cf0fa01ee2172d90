// JDBC and its metadata calls, against the empty database whose URL is in DATABASE_URL.

import java.net.URI;
import java.sql.*;
import java.util.ArrayList;
import java.util.List;

public class Metadata {
    static final String SCHEMA = """
        CREATE TYPE mood AS ENUM ('sad', 'glad');
        CREATE DOMAIN code AS varchar(4);
        CREATE TYPE pair AS (a integer, b text);
        CREATE TABLE author (id serial PRIMARY KEY, name varchar(40) NOT NULL UNIQUE, feeling mood, tags text[]);
        CREATE TABLE book (author_id integer REFERENCES author ON DELETE CASCADE, number integer, price numeric(6, 2),
            shelf code, PRIMARY KEY (author_id, number));
        CREATE INDEX by_price ON book (price DESC) WHERE price > 0;
        CREATE VIEW cheap AS SELECT * FROM book WHERE price < 5;
        CREATE FUNCTION twice(n integer, OUT result integer) LANGUAGE sql AS 'SELECT n * 2';
        CREATE PROCEDURE tidy(INOUT n integer) LANGUAGE sql AS 'SELECT n + 1';
        COMMENT ON TABLE author IS 'Who writes';
        GRANT SELECT ON author TO PUBLIC;
        """;

    /** The rows as text, with only the named columns. */
    static String text(ResultSet rows, String... columns) throws SQLException {
        List<String> lines = new ArrayList<>();
        while (rows.next()) {
            List<String> values = new ArrayList<>();
            for (String column : columns) values.add(rows.getString(column));
            lines.add(String.join(" ", values));
        }
        return String.join("; ", lines);
    }

    static void expect(Object found, Object wanted) {
        if (!wanted.equals(found)) throw new AssertionError("expected " + wanted + ", found " + found);
    }

    static void expectPart(String found, String wanted) {
        if (!found.contains(wanted)) throw new AssertionError("expected " + wanted + " in " + found);
    }

    static void describe(DatabaseMetaData meta) throws SQLException {
        expectPart(text(meta.getCatalogs(), "TABLE_CAT"), "jdbc");
        expect(text(meta.getSchemas(), "TABLE_SCHEM"), "information_schema; pg_catalog; public");
        expect(text(meta.getTables(null, "public", "%", new String[] {"TABLE", "VIEW"}), "TABLE_NAME", "REMARKS"),
            "author Who writes; book null; cheap null");
        expect(text(meta.getColumns(null, "public", "author", "%"), "COLUMN_NAME", "TYPE_NAME", "IS_AUTOINCREMENT"),
            "id serial YES; name varchar NO; feeling mood NO; tags _text NO");
        expect(text(meta.getPrimaryKeys(null, "public", "book"), "COLUMN_NAME", "KEY_SEQ"), "author_id 1; number 2");
        expect(text(meta.getBestRowIdentifier(null, "public", "author", 0, true), "COLUMN_NAME"), "id");
        expect(text(meta.getImportedKeys(null, "public", "book"), "PKTABLE_NAME", "FKCOLUMN_NAME", "DELETE_RULE"),
            "author author_id 0");
        expect(text(meta.getExportedKeys(null, "public", "author"), "FKTABLE_NAME", "PK_NAME"), "book author_pkey");
        expect(text(meta.getIndexInfo(null, "public", "book", false, false), "INDEX_NAME", "COLUMN_NAME", "ASC_OR_DESC"),
            "book_pkey author_id A; book_pkey number A; by_price price D");
        expect(text(meta.getFunctions(null, "public", "%"), "FUNCTION_NAME"), "twice");
        expect(text(meta.getProcedures(null, "public", "%"), "PROCEDURE_NAME"), "tidy");
        expect(text(meta.getFunctionColumns(null, "public", "twice", "%"), "COLUMN_NAME"), "returnValue; n; result");
        expectPart(text(meta.getProcedureColumns(null, "public", "tidy", "%"), "COLUMN_NAME", "TYPE_NAME"), "n int4");
        expectPart(text(meta.getTablePrivileges(null, "public", "author"), "GRANTEE", "PRIVILEGE"), "PUBLIC SELECT");
        expectPart(text(meta.getColumnPrivileges(null, "public", "author", "id"), "GRANTEE"), "henge");
        expectPart(text(meta.getUDTs(null, "public", "%", null), "TYPE_NAME"), "code");
        expectPart(text(meta.getTypeInfo(), "TYPE_NAME"), "timestamptz");
        expectPart(meta.getSQLKeywords(), "ilike");
        expect(meta.getMaxColumnNameLength(), 63);
        expect(meta.getMaxColumnsInIndex(), 32);
        expect(meta.getDatabaseMajorVersion(), 15);
        meta.getDefaultTransactionIsolation();
    }

    static void write(Connection connection) throws SQLException {
        connection.setAutoCommit(false);
        String insert = "INSERT INTO author (name, feeling, tags) VALUES (?, ?::mood, ?)";
        PreparedStatement statement = connection.prepareStatement(insert, Statement.RETURN_GENERATED_KEYS);
        for (int number = 1; number <= 7; number++) {
            statement.setString(1, "author " + number);
            statement.setString(2, "glad");
            statement.setArray(3, connection.createArrayOf("text", new String[] {"a", "b"}));
            statement.addBatch();
        }
        statement.executeBatch();
        expect(text(statement.getGeneratedKeys(), "id"), "1; 2; 3; 4; 5; 6; 7");
        connection.commit();

        Statement query = connection.createStatement(ResultSet.TYPE_FORWARD_ONLY, ResultSet.CONCUR_UPDATABLE);
        query.setFetchSize(2);
        ResultSet rows = query.executeQuery("SELECT * FROM author ORDER BY id");
        expect(rows.getMetaData().isAutoIncrement(1), true);
        expect(rows.getMetaData().getColumnTypeName(3), "mood");
        rows.next();
        expect(((String[]) rows.getArray("tags").getArray())[1], "b");
        rows.updateString("name", "Ann");
        rows.updateRow();
        connection.commit();
        expect(text(query.executeQuery("SELECT name FROM author WHERE id = 1"), "name"), "Ann");

        CallableStatement call = connection.prepareCall("{? = call twice(?)}");
        call.registerOutParameter(1, Types.INTEGER);
        call.setInt(2, 21);
        call.execute();
        expect(call.getInt(1), 42);
    }

    public static void main(String[] arguments) throws SQLException {
        URI url = URI.create(System.getenv("DATABASE_URL"));
        String address = "jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath();
        try (Connection connection = DriverManager.getConnection(address, url.getUserInfo(), "")) {
            connection.createStatement().execute(SCHEMA);
            describe(connection.getMetaData());
            write(connection);
        }
    }
}
