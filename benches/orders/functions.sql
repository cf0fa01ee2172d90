-- The five transactions as functions, so that each is one call. The scripts in calls/ draw the same random choices as
-- those in this directory, and the functions do the same reads and writes.

-- Slices of the items, as in new-order.sql. A mistyped order is rolled back by its exception block, and gives NULL.
CREATE FUNCTION new_order(w integer, d integer, c integer, lines integer, remote_lines integer, is_mistyped boolean,
    warehouses integer, items integer) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
  slice integer := items / lines;
  buyer record;
  goods record;
  o integer;
  district_tax numeric;
  i integer;
  supplier integer;
  wanted integer;
  info text;
  total numeric := 0;
BEGIN
  SELECT discount, last_name, bad_credit, tax INTO STRICT buyer FROM customer JOIN warehouse USING (w_id)
    WHERE w_id = w AND d_id = d AND c_id = c;
  UPDATE district SET next_o_id = next_o_id + 1 WHERE w_id = w AND d_id = d RETURNING next_o_id - 1, tax INTO o, district_tax;
  INSERT INTO orders VALUES (w, d, o, c, now(), NULL, lines, remote_lines = 0);
  INSERT INTO new_order VALUES (w, d, o);
  FOR line IN 1..lines LOOP
    i := (line - 1) * slice + (floor(random() * 128)::integer | floor(random() * slice)::integer + 1) % slice + 1;
    IF is_mistyped AND line = lines THEN
      i := 0;
    END IF;
    supplier := w;
    IF (remote_lines >> line) & 1 = 1 THEN
      supplier := (w + floor(random() * (warehouses - 1))::integer) % warehouses + 1;
    END IF;
    wanted := floor(random() * 10) + 1;
    SELECT price, name, data INTO STRICT goods FROM item WHERE i_id = i;
    UPDATE stock SET quantity = quantity - wanted + CASE WHEN quantity >= wanted + 10 THEN 0 ELSE 91 END,
        ytd = ytd + wanted, order_count = order_count + 1, remote_count = remote_count + (supplier <> w)::integer
      WHERE w_id = supplier AND i_id = i RETURNING substr(dist_info, d * 24 - 23, 24) INTO info;
    INSERT INTO order_line VALUES (w, d, o, line, i, supplier, NULL, wanted, goods.price * wanted, info);
    total := total + goods.price * wanted;
  END LOOP;
  RETURN total * (1 - buyer.discount) * (1 + buyer.tax + district_tax);
EXCEPTION WHEN no_data_found THEN
  RETURN NULL;
END $$;

-- Of the customers who have this last name, the middle one by first name.
CREATE FUNCTION customer_named(w integer, d integer, name integer) RETURNS integer LANGUAGE plpgsql STABLE AS $$
DECLARE
  middle integer;
BEGIN
  SELECT (count(*) - 1) / 2 INTO middle FROM customer WHERE w_id = w AND d_id = d AND last_name = 'name-' || name;
  RETURN (SELECT c_id FROM customer WHERE w_id = w AND d_id = d AND last_name = 'name-' || name
    ORDER BY first_name OFFSET middle LIMIT 1);
END $$;

CREATE FUNCTION payment(w integer, d integer, c_w integer, c_d integer, by_name boolean, key integer, cents integer)
    RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE
  paid numeric := cents / 100.0;
  c integer := key;
  payee record;
  payer record;
BEGIN
  UPDATE warehouse SET ytd = ytd + paid WHERE w_id = w RETURNING name, address INTO payee;
  UPDATE district SET ytd = ytd + paid WHERE w_id = w AND d_id = d RETURNING name, address INTO payee;
  IF by_name THEN
    c := customer_named(c_w, c_d, key);
  END IF;
  UPDATE customer SET balance = balance - paid, ytd_payment = ytd_payment + paid, payment_count = payment_count + 1,
      data = CASE WHEN bad_credit THEN left(c_id || ' ' || balance || ' ' || data, 500) ELSE data END
    WHERE w_id = c_w AND d_id = c_d AND c_id = c RETURNING first_name, last_name, address, discount, balance INTO payer;
  INSERT INTO history (w_id, d_id, c_w_id, c_d_id, c_id, amount, data) VALUES (w, d, c_w, c_d, c, paid, 'payment');
  RETURN payer.balance;
END $$;

CREATE FUNCTION order_status(w integer, d integer, by_name boolean, key integer) RETURNS SETOF order_line
    LANGUAGE plpgsql STABLE AS $$
DECLARE
  c integer := key;
  buyer record;
  last_order record;
BEGIN
  IF by_name THEN
    c := customer_named(w, d, key);
  END IF;
  SELECT first_name, last_name, balance INTO buyer FROM customer WHERE w_id = w AND d_id = d AND c_id = c;
  SELECT o_id, entered_at, carrier_id INTO last_order FROM orders WHERE w_id = w AND d_id = d AND c_id = c
    ORDER BY o_id DESC LIMIT 1;
  RETURN QUERY SELECT * FROM order_line WHERE w_id = w AND d_id = d AND o_id = last_order.o_id;
END $$;

CREATE FUNCTION delivery(w integer, carrier integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  o integer;
  c integer;
  total numeric;
BEGIN
  FOR d IN 1..10 LOOP
    SELECT o_id INTO o FROM new_order WHERE w_id = w AND d_id = d ORDER BY o_id LIMIT 1 FOR UPDATE;
    CONTINUE WHEN NOT FOUND;
    DELETE FROM new_order WHERE w_id = w AND d_id = d AND o_id = o;
    UPDATE orders SET carrier_id = carrier WHERE w_id = w AND d_id = d AND o_id = o RETURNING c_id INTO c;
    UPDATE order_line SET delivered_at = now() WHERE w_id = w AND d_id = d AND o_id = o;
    SELECT sum(amount) INTO total FROM order_line WHERE w_id = w AND d_id = d AND o_id = o;
    UPDATE customer SET balance = balance + total, delivery_count = delivery_count + 1
      WHERE w_id = w AND d_id = d AND c_id = c;
  END LOOP;
END $$;

CREATE FUNCTION stock_level(w integer, d integer, threshold integer) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
  o integer;
BEGIN
  SELECT next_o_id INTO o FROM district WHERE w_id = w AND d_id = d;
  RETURN (SELECT count(DISTINCT s.i_id) FROM order_line l, stock s
    WHERE l.w_id = w AND l.d_id = d AND l.o_id >= o - 20 AND l.o_id < o
      AND s.w_id = w AND s.i_id = l.i_id AND s.quantity < threshold);
END $$;
