--
-- PostgreSQL database dump
--


-- Dumped from database version 15.20 (Debian 15.20-0+deb12u1)
-- Dumped by pg_dump version 15.20 (Debian 15.20-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: lending; Type: SCHEMA; Schema: -; Owner: henge
--

CREATE SCHEMA lending;


ALTER SCHEMA lending OWNER TO henge;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: loan; Type: TABLE; Schema: lending; Owner: henge
--

CREATE TABLE lending.loan (
    member_id integer NOT NULL,
    book_id bigint NOT NULL,
    due date NOT NULL,
    returned timestamp with time zone
);


ALTER TABLE lending.loan OWNER TO henge;

--
-- Name: book; Type: TABLE; Schema: public; Owner: henge
--

CREATE TABLE public.book (
    id bigint NOT NULL,
    title text NOT NULL,
    tags text[] DEFAULT ARRAY[]::text[],
    price numeric(6,2) DEFAULT 0,
    letters integer GENERATED ALWAYS AS (length(title)) STORED,
    CONSTRAINT book_price_check CHECK ((price >= (0)::numeric))
);


ALTER TABLE public.book OWNER TO henge;

--
-- Name: TABLE book; Type: COMMENT; Schema: public; Owner: henge
--

COMMENT ON TABLE public.book IS 'What the library owns';


--
-- Name: COLUMN book.tags; Type: COMMENT; Schema: public; Owner: henge
--

COMMENT ON COLUMN public.book.tags IS 'Subjects';


--
-- Name: member; Type: TABLE; Schema: public; Owner: henge
--

CREATE TABLE public.member (
    id integer NOT NULL,
    name character varying(40) NOT NULL,
    joined date DEFAULT '2024-01-01'::date,
    status character varying(10) DEFAULT 'active'::character varying,
    notes jsonb DEFAULT '{}'::jsonb,
    CONSTRAINT member_name_check CHECK (((name)::text <> ''::text)),
    CONSTRAINT member_status_check CHECK (((status)::text = ANY ((ARRAY['active'::character varying, 'away'::character varying])::text[])))
);


ALTER TABLE public.member OWNER TO henge;

--
-- Name: overdue; Type: VIEW; Schema: lending; Owner: henge
--

CREATE VIEW lending.overdue AS
 SELECT m.name,
    b.title,
    l.due
   FROM ((lending.loan l
     JOIN public.member m ON ((m.id = l.member_id)))
     JOIN public.book b ON ((b.id = l.book_id)))
  WHERE ((l.returned IS NULL) AND (l.due < '2024-02-01'::date) AND (b.title ~~ 'T%'::text));


ALTER TABLE lending.overdue OWNER TO henge;

--
-- Name: book_id_seq; Type: SEQUENCE; Schema: public; Owner: henge
--

ALTER TABLE public.book ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.book_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: member_id_seq; Type: SEQUENCE; Schema: public; Owner: henge
--

CREATE SEQUENCE public.member_id_seq
    AS integer
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


ALTER TABLE public.member_id_seq OWNER TO henge;

--
-- Name: member_id_seq; Type: SEQUENCE OWNED BY; Schema: public; Owner: henge
--

ALTER SEQUENCE public.member_id_seq OWNED BY public.member.id;


--
-- Name: member id; Type: DEFAULT; Schema: public; Owner: henge
--

ALTER TABLE ONLY public.member ALTER COLUMN id SET DEFAULT nextval('public.member_id_seq'::regclass);


--
-- Data for Name: loan; Type: TABLE DATA; Schema: lending; Owner: henge
--

COPY lending.loan (member_id, book_id, due, returned) FROM stdin;
1	1	2024-01-15	\N
2	2	2024-01-10	2024-01-09 10:00:00+00
\.


--
-- Data for Name: book; Type: TABLE DATA; Schema: public; Owner: henge
--

COPY public.book (id, title, tags, price) FROM stdin;
1	Tides	{sea,moon}	0.00
2	Tabs\tand "quotes"	\N	0.00
\.


--
-- Data for Name: member; Type: TABLE DATA; Schema: public; Owner: henge
--

COPY public.member (id, name, joined, status, notes) FROM stdin;
1	Ada	2024-01-01	active	{}
2	Bo	2024-01-01	active	{}
\.


--
-- Name: book_id_seq; Type: SEQUENCE SET; Schema: public; Owner: henge
--

SELECT pg_catalog.setval('public.book_id_seq', 2, true);


--
-- Name: member_id_seq; Type: SEQUENCE SET; Schema: public; Owner: henge
--

SELECT pg_catalog.setval('public.member_id_seq', 2, true);


--
-- Name: loan loan_pkey; Type: CONSTRAINT; Schema: lending; Owner: henge
--

ALTER TABLE ONLY lending.loan
    ADD CONSTRAINT loan_pkey PRIMARY KEY (member_id, book_id);


--
-- Name: book book_pkey; Type: CONSTRAINT; Schema: public; Owner: henge
--

ALTER TABLE ONLY public.book
    ADD CONSTRAINT book_pkey PRIMARY KEY (id);


--
-- Name: book book_title_key; Type: CONSTRAINT; Schema: public; Owner: henge
--

ALTER TABLE ONLY public.book
    ADD CONSTRAINT book_title_key UNIQUE (title);


--
-- Name: CONSTRAINT book_title_key ON book; Type: COMMENT; Schema: public; Owner: henge
--

COMMENT ON CONSTRAINT book_title_key ON public.book IS 'One copy each';


--
-- Name: member member_pkey; Type: CONSTRAINT; Schema: public; Owner: henge
--

ALTER TABLE ONLY public.member
    ADD CONSTRAINT member_pkey PRIMARY KEY (id);


--
-- Name: loan_due_book_id_idx; Type: INDEX; Schema: lending; Owner: henge
--

CREATE INDEX loan_due_book_id_idx ON lending.loan USING btree (due DESC) INCLUDE (book_id) WHERE (returned IS NULL);


--
-- Name: book_tags_idx; Type: INDEX; Schema: public; Owner: henge
--

CREATE INDEX book_tags_idx ON public.book USING gin (tags);


--
-- Name: member_name; Type: INDEX; Schema: public; Owner: henge
--

CREATE UNIQUE INDEX member_name ON public.member USING btree (lower((name)::text));


--
-- Name: loan loan_book_id_fkey; Type: FK CONSTRAINT; Schema: lending; Owner: henge
--

ALTER TABLE ONLY lending.loan
    ADD CONSTRAINT loan_book_id_fkey FOREIGN KEY (book_id) REFERENCES public.book(id) DEFERRABLE;


--
-- Name: loan loan_member_id_fkey; Type: FK CONSTRAINT; Schema: lending; Owner: henge
--

ALTER TABLE ONLY lending.loan
    ADD CONSTRAINT loan_member_id_fkey FOREIGN KEY (member_id) REFERENCES public.member(id) ON DELETE CASCADE;


--
-- Name: SCHEMA lending; Type: ACL; Schema: -; Owner: henge
--

GRANT USAGE ON SCHEMA lending TO PUBLIC;


--
-- Name: TABLE overdue; Type: ACL; Schema: lending; Owner: henge
--

GRANT SELECT ON TABLE lending.overdue TO PUBLIC;


--
-- PostgreSQL database dump complete
--


